"""Records in an Excel workbook or a Parquet file."""

import warnings
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from vidcap.data.annotations.nested import flat_records
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.table import HEADER_WITHIN, Table, below_header, check_size, header_rank
from vidcap.errors import VidcapError

_BYTES = ("BYTE_ARRAY", "NONE")  # the physical and logical types of a Parquet column of raw bytes


def read_workbook(path: Path, reading: Reading) -> list[Table]:
    """One table for each of the sheets whose headers name the most of what is needed."""
    found = []
    for title, rows in _sheets(path).items():
        ranks = [header_rank([str(cell) for cell in row], reading) for row in rows[:HEADER_WITHIN]]
        if ranks and (best := max(ranks)) > (0, 0):
            found.append((best[0], title, ranks.index(best), rows))
    most = max((roles for roles, *_ in found), default=0)
    tables = []
    for _, title, at, rows in (sheet for sheet in found if sheet[0] == most):
        header = [str(cell) for cell in rows[at]] + [""] * (max(map(len, rows)) - len(rows[at]))
        tables.append(Table(path, "row", below_header(path, header, enumerate(rows[at + 1 :], at + 2)), title))
    for title in (title for roles, title, *_ in found if roles < most):
        tables[0].notes.append(
            f"{path}: the sheet '{title}' is not read, as it has no header with an id and a caption."
        )
    return tables


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    """A formula gives its value. If it has none, it is text that begins with `=` and that a program wrote."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        sheets = _cells(path, computed=True)
        for title, rows in _cells(path, computed=False).items():
            sheets[title] = [
                [next((each for each in pair if each is not None), "") for pair in zip(*both, strict=True)]
                for both in zip(sheets[title], rows, strict=True)
            ]
        return sheets
    except (OSError, zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError) as error:
        raise VidcapError(f"{path} is not an .xlsx workbook that can be read: {error}. Save it again.") from error


def _cells(path: Path, computed: bool) -> dict[str, list[list[Any]]]:
    import openpyxl

    # openpyxl warns of every style and extension that it does not keep.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=computed)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state too small a size, and the rows beyond it would be lost
        return {sheet.title: list(map(list, sheet.values)) for sheet in book.worksheets}


def read_parquet(path: Path, reading: Reading) -> Table:
    """Columns of bytes, such as embedded videos, are not loaded."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            leaves = [file.schema.column(at) for at in range(len(file.schema))]
            wanted = [each.path for each in leaves if (each.physical_type, each.logical_type.type) != _BYTES]
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            check_size(path, sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in wanted))
            records = file.read(wanted).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise VidcapError(f"{path} is not a Parquet file that can be read: {error}") from error
    return Table(path, "row", flat_records(records, path, reading))
