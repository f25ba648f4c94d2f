"""Read back a table that `caption --out` wrote, a row at a time, also after a spreadsheet or a script has saved it."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from vidcap.archive.rows import COLUMNS, Row, in_order
from vidcap.data.annotations.cells import CellError
from vidcap.data.annotations.delimited import find_header, unguarded
from vidcap.data.annotations.names import plain
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.times import Notation
from vidcap.errors import VidcapError

_HEAD = 65536  # characters
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


class ForeignFile(VidcapError):
    """The file is no table of captions with stamps."""


def read_rows(path: Path, form: str) -> Iterator[Row]:
    """Empty cells are left out. Raises VidcapError wherever writing the rows again would lose something."""
    if not _has_stamps(path, form):
        raise ForeignFile(f"{path} is not a table that `vidcap caption --out` wrote, or it has lost its stamp column.")
    try:
        if form == "parquet":
            yield from _rows(path, "row", _parquet_records(path))
            return
        with path.open(encoding="utf-8-sig", newline="") as file:
            if form == "csv":
                yield from _rows(path, "line", _csv_records(file, path))
            else:
                yield from _rows(path, "record", enumerate(_json_records(file), 1))
    except UnicodeDecodeError as error:
        raise VidcapError(f"{path} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'.") from error
    except ValueError as error:  # as the JSON and Parquet libraries raise
        raise VidcapError(f"{path} is not valid as {form}: {getattr(error, 'msg', error)}. Mend it.") from error


def _has_stamps(path: Path, form: str) -> bool:
    if form == "parquet":
        from pyarrow.parquet import read_schema

        with suppress(ValueError, OSError):
            return "stamp" in read_schema(path).names
        return False
    with path.open("rb") as file:  # in JSON, the first stamp may come after long candidates
        head = file.read(_HEAD).replace(b"\0", b"").lower()  # so that UTF-16 is refused for what it is
    return bool(re.search(rb"\bstamp\b|\"candidates\"", head)) and b"video" in head


def _rows(path: Path, unit: str, records: Iterator[tuple[int, Any]]) -> Iterator[Row]:
    stamps = 0
    for number, record in records:
        try:
            if row := _row(record):
                stamps += "stamp" in row
                yield in_order(row)
        except CellError as error:
            raise VidcapError(f"{path}, {unit} {number}: {error}") from error
    if not stamps:
        raise ForeignFile(f"{path} has no row that `vidcap caption --out` wrote.")


def _row(record: Any) -> Row:
    if not isinstance(record, dict):
        raise CellError("it is not an object with a video and a caption.")
    row = {
        plain(name) if plain(name) in COLUMNS else name: cell
        for name, cell in record.items()
        if not (cell is None or cell != cell or (isinstance(cell, str) and not cell.strip()))
    }
    if row and ("video" not in row or row.keys().isdisjoint(("caption", "error", "stamp"))):
        raise CellError("a row needs a video and a caption. Complete it or remove it.")
    for name in row.keys() & ("video", "caption"):
        row[name] = str(row[name])
    if "stamp" in row:
        row["stamp"] = str(row["stamp"]).strip()
    for name in row.keys() & ("start", "end", "confidence", "version"):
        row[name] = _number(name, row[name])
    return row


def _number(name: str, cell: Any) -> float:
    """A table has no marks between thousands unless it has decimals too, so a lone comma is a decimal one."""
    try:
        value = Notation("," if "," in str(cell) else ".").seconds(cell)
    except CellError:
        value = None
    if value is None or (name == "confidence" and value > 1):
        raise CellError(f"{cell!r} cannot be its {name}. Mend that cell.")
    return int(value) if name == "version" else value


def _csv_records(file: TextIO, path: Path) -> Iterator[tuple[int, Row]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # for a row's candidates
    _, delimiter, skipped = find_header(file.read(_HEAD), Reading(columns={"caption": ("stamp",)}))
    file.seek(0)
    reader, header = csv.reader(file, delimiter=delimiter, strict=True), list[str]()
    try:
        for at, cells in enumerate(reader):
            cells, line = [unguarded(cell) for cell in cells], reader.line_num
            if at < skipped and "".join(cells).strip(" ,;") not in ("", "sep="):
                raise VidcapError(f"{path}, line {line}: text above the header would be lost. Move or remove it.")
            if at == skipped:
                header = [name.strip() for name in cells]
                if len(named := [plain(name) or name for name in header if name]) > len(set(named)):
                    raise VidcapError(f"{path} has two columns of one name. Give each a name of its own.")
            elif any(cell.strip() for place, cell in enumerate(cells) if not any(header[place : place + 1])):
                raise VidcapError(
                    f"{path}, line {line}: a cell has no column name above it. Name its column, "
                    f"or put quotes around a caption that holds {delimiter!r}."
                )
            else:
                yield line, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise VidcapError(f"{path}, line {reader.line_num}: {error}. Close each quoted field.") from error


def _json_records(file: TextIO) -> Iterator[Any]:
    """The values of one list, or of JSON Lines, without holding them all."""
    decoder, text, at = json.JSONDecoder(), "", 0
    while True:
        at = _BETWEEN_RECORDS.match(text, at).end()  # type: ignore[union-attr]
        try:
            record, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError:
            if not (more := file.read(max(_HEAD, len(text) - at))):
                if at == len(text):
                    return
                raise
            text, at = text[at:] + more, 0
        else:
            yield record


def _parquet_records(path: Path) -> Iterator[tuple[int, Row]]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas' own
        batches = file.iter_batches(1024, columns=columns, use_threads=False)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
