"""Flat records, which is the form that every layout is brought to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from vidcap.data.annotations.names import named_for, plain
from vidcap.data.annotations.reading import Reading
from vidcap.data.limits import MAX_CAPTION_FILE_BYTES
from vidcap.errors import VidcapError, some

Record = dict[str, Any]

NUMBER = "#"  # the column of the numbers by which COCO-style predictions name the clips
HEADER_WITHIN = 20  # rows
_SAMPLE = 200  # the cells of a column by which it is judged


@dataclass
class Table:
    path: Path
    unit: str  # what the records' numbers count, such as "line"
    records: list[tuple[int, Record]]
    part: str = ""  # the sheet, key or sub-folder, where one path holds several tables
    folder: Path | None = None  # the folder that its ids are relative to, if they are paths
    of_one_video: bool = False
    delimiter: str = ""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.path} ({self.part})" if self.part else str(self.path)

    @cached_property
    def columns(self) -> list[str]:
        layouts = dict.fromkeys(tuple(record) for _, record in self.records)
        return list(dict.fromkeys(name for layout in layouts for name in layout))

    def listed_columns(self) -> str:
        return some((repr(name) for name in self.columns if name != NUMBER), 30)

    def column(self, name: str, option: str) -> str:
        """The column that the user means by this name."""
        fitting = [each for each in self.columns if plain(each) == plain(name)]
        if not fitting:
            raise VidcapError(f"{self} has no column '{name}', which {option} names. It has {self.listed_columns()}.")
        return name if name in fitting else fitting[0]

    def cells(self, column: str) -> Iterator[Any]:
        """The column's cells that are not empty."""
        cells = (record.get(column) for _, record in self.records)
        return (cell for cell in cells if (cell.strip() if isinstance(cell, str) else cell not in (None, [])))

    def sample(self, column: str) -> list[Any]:
        return list(islice(self.cells(column), _SAMPLE))


def check_size(path: Path, size: int) -> None:
    if size > MAX_CAPTION_FILE_BYTES:
        raise VidcapError(f"{path} is past the limit of {MAX_CAPTION_FILE_BYTES // 2**30} GiB. Split it in parts.")


def read_text(path: Path) -> str:
    try:
        check_size(path, path.stat().st_size)
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise VidcapError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VidcapError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'."
        ) from error
    if "\0" in text:
        raise VidcapError(f"{path} is not UTF-8 text: it holds NUL bytes. Save it as UTF-8.")
    return text


def has_role(role: str, columns: Iterable[str], reading: Reading) -> bool:
    """Whether one of these names is a usual one for the role, or the one that the user gave it."""
    given = {plain(name) for name in reading.columns.get(role, ())}
    return any(plain(name) in given or named_for(role, [name]) for name in columns)


def header_rank(cells: Sequence[str], reading: Reading) -> tuple[int, int]:
    """How much a row looks like a header: how many of id and caption it names, and failing both, how wide it is."""
    width = sum(bool(cell.strip()) for cell in cells)
    roles = sum(has_role(role, cells, reading) for role in ("id", "caption")) if width > 1 else 0
    return roles, 0 if roles == 2 else width


def below_header(
    path: Path, header: Sequence[str], rows: Iterable[tuple[int, Sequence[Any]]]
) -> list[tuple[int, Record]]:
    """A grid's rows as records. A column without a name is called by its number, and an empty row is left out."""
    names = [name.strip() or f"column {at}" for at, name in enumerate(header, 1)]
    for at, name in enumerate(names):
        if name in names[:at]:
            if any(named_for(role, [name]) for role in ("id", "caption", "split", "category")):
                raise VidcapError(f"{path} has two columns named '{name}'. Give each a name of its own.")
            names[at] = f"{name} {at + 1}"
    records, title = [], [name.strip() for name in header]
    for number, cells in rows:
        texts = [str(cell).strip().removeprefix("\ufeff") for cell in cells[: len(names)]]
        if any(texts) and texts != title:  # the header comes again in files that were joined end to end
            records.append((number, dict(zip_longest(names, cells[: len(names)], fillvalue=""))))
    return records
