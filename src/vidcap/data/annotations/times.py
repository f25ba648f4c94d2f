"""Times as people write them: seconds, or h:mm:ss, with a decimal point or a decimal comma."""

import datetime
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from vidcap.data.annotations.cells import CellError, label_name

_LARGEST = 10**18  # no time is so large, and a float must hold it
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):(?=\d+:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?) ?(?:s|secs?|seconds?)?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([ \u00a0\u202f'.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is a little over one, or over a thousand
_RANGE = re.compile(r"(\d[\d:.,]*)\s*(?:-+>?|\u2013|to)\s*(\d[\d:.,]*)")
_BRACKETED = re.compile(r"[\[(]([^\[\]()]*)[\])]")


@dataclass(frozen=True)
class Notation:
    """How one table writes its times."""

    decimal_mark: str = "."

    @classmethod
    def of(cls, cells: Iterable[Any], delimiter: str) -> "Notation":
        """Spreadsheets that write decimal commas put semicolons between fields, which settles a doubtful case."""
        texts = [text for cell in cells if isinstance(cell, str) and ":" not in (text := cell.strip())]
        clear = [text for text in texts if not _EITHER.fullmatch(text)]
        marks = {found[1] for text in clear if (found := re.search(r"([.,])\d+\D*$", text))}
        if not marks and delimiter == ";" and any("," in text for text in texts):
            marks = {","}
        return cls("," if marks == {","} else ".")

    def seconds(self, cell: Any) -> float | None:
        """None for an empty cell."""
        if isinstance(cell, datetime.time):
            return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6
        if isinstance(cell, datetime.timedelta):
            return cell.total_seconds()
        if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool) and -_LARGEST < cell < _LARGEST:
            return float(cell)
        text = "" if cell is None else str(cell).strip()
        if not label_name(text):
            return None
        text = text if len(text) < 40 else f"{text[:36]}..."  # which is no time either
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in clock.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if either := _EITHER.fullmatch(text):
            if either[1] != self.decimal_mark:
                raise CellError(
                    f"the time '{text}' may be {text.replace(',', '.')} or {text.replace(either[1], '')} seconds. "
                    "Write every time with a decimal point, and without a mark between thousands."
                )
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if number := _NUMBER.fullmatch(text):
            return float(number[1].replace(",", "."))
        raise CellError(f"{text!r} is not a time. Write seconds, such as 75.5, or h:mm:ss, such as 0:01:15.5.")


def listed_times(cell: Any) -> list[Any]:
    """The times in a cell that holds one, or a list of them."""
    if isinstance(cell, str) and (found := _BRACKETED.fullmatch(cell.strip())):
        return re.findall(r"[^\s,'\"]+", found[1])
    return cell if isinstance(cell, list) else [cell]


def listed_pairs(cell: Any) -> Iterator[tuple[Any, Any]]:
    """The starts and ends in a cell that holds a pair, a list of pairs, or a range such as `0:05-0:12`."""
    if isinstance(cell, str) and (found := _RANGE.fullmatch(cell.strip())):
        pairs = [list(found.groups())]
    elif isinstance(cell, str) and cell.strip():
        pairs = [listed_times(found[0]) for found in _BRACKETED.finditer(cell)] or [[cell]]
    elif isinstance(cell, list):
        pairs = cell if all(isinstance(item, list) for item in cell) else [cell]
    else:
        pairs = [[cell]] if label_name(str(cell or "")) else []
    for pair in filter(None, pairs):
        if len(pair) != 2:
            raise CellError(f"{str(cell)[:40]!r} is not a start and an end, such as [1.5, 4].")
        yield pair[0], pair[1]
