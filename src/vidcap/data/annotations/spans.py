"""Find the columns that say which part of a video a record describes, and read them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from vidcap.data.annotations.cells import CellError, text_of
from vidcap.data.annotations.names import plain, words_of
from vidcap.data.annotations.reading import Reading, typed
from vidcap.data.annotations.table import NUMBER, Record, Table
from vidcap.data.annotations.times import Notation, listed_pairs, listed_times
from vidcap.data.limits import MAX_SECONDS
from vidcap.errors import VidcapError, some

Span = tuple[float, float]  # seconds, to the millisecond

_MILLISECONDS = "ms|msecs?|millis|milliseconds"
_AFFIX = rf"(?:time|timestamp|timecode|tc|ts?|clip|segment|span|event|s|secs?|seconds?|h*mmss|{_MILLISECONDS})*"
_START = re.compile(f"{_AFFIX}(?:start|begin|onset|from|in){_AFFIX}")
_END = re.compile(f"{_AFFIX}(?:end|stop|finish|offset|to|out){_AFFIX}")
_BOTH = {"time", "times", "timestamp", "timestamps", "timecode", "segment", "segments", "span", "spans"}
_BOTH |= {"interval", "intervals", "range", "window", "windows"}
_EDGES = {"start", "starts", "begin", "onset", "end", "ends", "stop", "offset"}
_MOMENTS = {"time", "timestamp", "timestamps", "timecode", "t0", "t1", "t2"}
_LENGTHS = {"duration", "length"}

IGNORE_TIMES = "If each video is already cut to its clip, give --column start= to ignore the times."


@dataclass(frozen=True)
class SpanColumns:
    """`start` and `end` are the same column where it holds both."""

    start: str
    end: str
    notation: Notation

    def __str__(self) -> str:
        return f"'{self.start}'" if self.start == self.end else f"'{self.start}' and '{self.end}'"

    def read(self, record: Record) -> list[Span]:
        """A record's spans. One that describes a whole video has none."""
        if self.start == self.end:
            pairs = list(listed_pairs(record.get(self.start)))
        else:
            starts, ends = listed_times(record.get(self.start)), listed_times(record.get(self.end))
            if len(starts) != len(ends):
                raise CellError(f"it has {len(starts)} start times and {len(ends)} end times.")
            pairs = list(zip(starts, ends, strict=True))
        spans = []
        for first, last in pairs:
            start, end = self._seconds(first, self.start), self._seconds(last, self.end)
            if start is not None and end is not None:
                spans.append((round(start, 3), round(start + end if _is_length(self.end) else end, 3)))
            elif start is not None or (end is not None and not _is_length(self.end)):
                raise CellError("it has only one of a start and an end. Give both, or neither for the whole video.")
        return spans

    def _seconds(self, cell: object, column: str) -> float | None:
        try:
            value = self.notation.seconds(cell)
        except CellError as error:
            raise CellError(f"in '{column}', {error} {IGNORE_TIMES}") from error
        return value and (value / 1000 if _in_milliseconds(column) else value)


def _is_length(column: str) -> bool:
    return any(word in plain(column) for word in _LENGTHS)


def _in_milliseconds(column: str) -> bool:
    return any(re.fullmatch(_MILLISECONDS, word) for word in words_of(column))


def names_times(columns: Iterable[str]) -> bool:
    return any(words_of(name) & (_EDGES | _BOTH) for name in columns)


def find_span_columns(table: Table, unused: list[str], reading: Reading) -> SpanColumns | None:
    """Raises VidcapError if columns look like times but cannot be used without asking."""
    given = {role: reading.columns[role] for role in ("start", "end") if role in reading.columns}
    if not all(given.values()):
        return None
    starts, ends = (
        [table.column(given[role][0], "--column")]
        if role in given
        else [name for name in unused if pattern.fullmatch(plain(name))]
        for role, pattern in (("start", _START), ("end", _END))
    )
    if not (starts and ends):
        named = starts if given else [name for name in unused if words_of(name) & _BOTH]
        if pairs := [name for name in named if _holds_pairs(table, name)]:
            starts = ends = pairs
        elif given or any(words_of(name) & _EDGES for name in starts):
            ends = ends or [name for name in unused if _is_length(name) and _holds_times(table, name)]
    if len(starts) == len(ends) == 1:
        if "frame" in plain(starts[0] + ends[0]):
            raise VidcapError(f"{table}: '{starts[0]}' counts frames. Give the times in seconds, or as h:mm:ss.")
        cells = chain(table.cells(starts[0]), table.cells(ends[0])) if starts != ends else ()
        return SpanColumns(starts[0], ends[0], Notation.of(cells, table.delimiter))
    doubtful = [name for name in unused if _looks_timed(table, name)]
    if doubtful := doubtful or ([*starts, *ends] if given or (starts and ends) else []):
        first, last = doubtful[0], doubtful[1] if len(doubtful) > 1 else "NAME"
        raise VidcapError(
            f"{table} seems to have times in {some(map(repr, doubtful))}, but not one clear start and end in seconds. "
            f"Name them, as in {typed('column', 'start', first)} {typed('column', 'end', last)}. {IGNORE_TIMES}"
        )
    return None


def is_msrvtt(table: Table, ids: str) -> bool:
    """MSR-VTT's `start time` says where in its source a clip was cut, and the clip's own file begins there."""
    if not (starts := [name for name in table.columns if plain(name) == "starttime"]):
        return False
    numbered = all(re.fullmatch(r"video\d+(\.\w+)?", text_of(cell)) for cell in table.sample(ids))
    if NUMBER in table.columns:  # JSON with a list of videos, as it is published
        return numbered or " " in starts[0]
    return numbered and " " in starts[0] and not {"url", "category", "senid"}.isdisjoint(map(plain, table.columns))


def _looks_timed(table: Table, column: str) -> bool:
    if words_of(column) & _EDGES or plain(column) in _MOMENTS:
        return _holds_times(table, column) or _holds_pairs(table, column)
    clocks = all(re.fullmatch(r"[\d:]*\d:\d\d([.,]\d+)?", str(cell).strip()) for cell in table.sample(column))
    spanned = words_of(column) & _BOTH and _holds_pairs(table, column)
    return bool(spanned) or (clocks and not _is_length(column) and _holds_times(table, column))


def _holds_times(table: Table, column: str) -> bool:
    """Whether a column could hold times within a video, in any unit. Dates and Unix times could not."""
    notation = Notation.of(cells := table.sample(column), table.delimiter)
    try:
        times = [notation.seconds(each) for cell in cells for each in listed_times(cell)]
    except CellError:
        return False
    return any(time is not None for time in times) and max(time or 0 for time in times) <= 1000 * MAX_SECONDS


def _holds_pairs(table: Table, column: str) -> bool:
    """Only the first cell decides, so that a fault in a later one is reported with its line."""
    try:
        pairs = [pair for cell in table.sample(column)[:1] for pair in listed_pairs(cell)]
        return bool(pairs) and all(Notation().seconds(time) is not None for pair in pairs for time in pair)
    except CellError:
        return False
