"""Records in lines of text: CSV and its relatives, and `id caption` lines without a header."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.table import HEADER_WITHIN, Record, Table, below_header, header_rank
from vidcap.errors import VidcapError

_DELIMITERS = ",\t;|"
_FORMULA = re.compile(r"'*\s*[=+@-]")
_TIME = r"\d[\d:.,]*"
# The layouts without a header, as patterns that every line must fit.
_BARE_LINES = (
    re.compile(rf"(?P<id>[^\s,;|]+)\s+(?P<start>{_TIME})\s+(?P<end>{_TIME})(?:\s*##|\s)(?P<caption>[^\t]*)"),
    re.compile(r"(?P<id>[^\t]+)\t(?P<caption>[^\t]*)"),
    re.compile(r"(?P<id>[^\s,;|]+)(?: (?P<caption>[^\t]*))?"),
)


def guarded(cell: str) -> str:
    """A cell that a spreadsheet would evaluate gets an apostrophe, which `unguarded` takes off again."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def find_header(head: str, reading: Reading) -> tuple[tuple[int, int], str, int]:
    """The row that looks most like a header: its rank, its delimiter, and the number of rows above it."""
    rows = [
        (header_rank(cells, reading), delimiter, skipped)
        for delimiter in _DELIMITERS
        for skipped, cells in enumerate(islice(_reader(head, delimiter), HEADER_WITHIN))
    ]
    return max(rows, key=lambda row: row[0], default=((0, 0), ",", 0))


def read_delimited(text: str, path: Path, reading: Reading) -> Table:
    """The likeliest header is taken even if it lacks a role, so that a refusal can list the columns."""
    head = text[:65536]
    (roles, width), delimiter, skipped = find_header(head, reading)
    if roles < 2 and not (roles and not skipped) and (records := _without_header(text)):
        return Table(path, "line", records)
    if not roles and width < 2:
        raise VidcapError(
            f"{path} has no header with a clip id and a caption column, such as 'video_id,caption', "
            f"and its lines are not all an id and a caption. It begins: {head[:60]!r}"
        )
    reader = _reader(text, delimiter)
    header = next(islice(reader, skipped, None))
    while not header[-1].strip():
        header.pop()
    body = list(_rows(list(io.StringIO(text, newline="")), reader.line_num, delimiter, len(header), path))
    for number, cells in body:
        if "".join(cells[len(header) :]).strip():
            raise VidcapError(
                f"{path}, line {number}: more fields than the header's {len(header)}. "
                f"Put quotes around a caption or a time that holds {delimiter!r}."
            )
    rows = ((number, list(map(unguarded, cells))) for number, cells in body)
    return Table(path, "line", below_header(path, header, rows), delimiter=delimiter)


def _reader(text: Any, delimiter: str, strict: bool = False) -> Any:
    lines = io.StringIO(text, newline="") if isinstance(text, str) else text
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], at: int, delimiter: str, width: int, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row from `lines[at]` on, with the number of its first line.

    Tab-separated files are often written without quoting, so there a quote that cannot be one of CSV's is text.
    """
    while at < len(lines):
        number, line = at + 1, lines[at].rstrip("\r\n")
        if '"' not in line:
            at += 1
            yield number, line.split(delimiter)
            continue
        reader = _reader((lines[each] for each in range(at, len(lines))), delimiter, strict=True)
        try:
            cells = next(reader)
            fault = "a quoted field takes in the rows after it" if _swallows_rows(cells, delimiter, width) else ""
        except csv.Error as error:
            fault = str(error)
        if fault and delimiter != "\t":
            raise VidcapError(
                f"{path}, line {number} to line {number + reader.line_num - 1}: {fault}. "
                'Close each quoted field, and double any quote (") inside it.'
            )
        if fault:
            cells = [_unquoted(cell) for cell in line.split("\t")]
        yield number, cells
        at += 1 if fault else reader.line_num


def _unquoted(cell: str) -> str:
    quoted = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a field of several lines holds what look like rows.

    In prose, a space follows a comma or semicolon. Tabs count in any file, since a spreadsheet that opens such a
    tab-separated file saves its swallowed rows as one cell.
    """
    mark = re.escape(delimiter)
    for cell in (cell for cell in cells if "\n" in cell or "\r" in cell):
        separators = re.findall(rf"\t|{mark}(?!\s)|[\r\n]\S*\d\S*{mark} ", cell)
        if len(separators) >= width - 1 and not cell.startswith("["):
            return True
    return False


def _without_header(text: str) -> list[tuple[int, Record]]:
    lines = [(number, line.strip(" ")) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not line.startswith("#") or "\t" in line.rstrip()]
    # These captions hold stray quotes, so a quote only counts as one where a spreadsheet put it around an id.
    if lines and lines[0][1].startswith('"'):
        lines = [(number, "\t".join(next(_reader(line, "\t")))) for number, line in lines]
    for pattern in _BARE_LINES:
        records = []
        for number, line in lines:
            if not (found := pattern.fullmatch(line) or pattern.fullmatch(line.rstrip())):
                break
            records.append((number, found.groupdict()))
        else:
            if any(record["caption"] for _, record in records):
                return records
    return []
