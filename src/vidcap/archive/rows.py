"""A row of captions, and the stamp by which a later command knows where it came from and whether it was edited."""

import re
import unicodedata
from typing import Any, NamedTuple

from vidcap.storage import digest

Row = dict[str, Any]

COLUMNS = ("video", "start", "end", "caption", "error", "candidates", "confidence", "version", "stamp")

_STAMP = re.compile(r"([0-9a-f]{8})-([0-9a-f]{12})-([0-9a-f]{4})([0-9a-f]{8})-(\d+)(z?)")


class Model(NamedTuple):
    fingerprint: str  # of its files, since version numbers repeat between names and workspaces
    version: int | None

    @property
    def mark(self) -> str:
        return digest(self)[:8]


class Stamp(NamedTuple):
    model: str
    source: str  # a hash of the video's content and of the options that decide its rows
    name: str  # a hash of the video's name as it was written
    text: str  # a hash of the caption and its times as they were written
    number: int  # among the video's rows
    last: bool

    def __str__(self) -> str:
        return f"{self.model}-{self.source}-{self.name}{self.text}-{self.number}{'z' if self.last else ''}"


def stamp_of(row: Row) -> Stamp | None:
    """None for a row that a person added."""
    if not (found := _STAMP.fullmatch(str(row.get("stamp")))):
        return None
    return Stamp(found[1], found[2], found[3], found[4], int(found[5]), bool(found[6]))


def stamped(row: Row, model: Model, source: str, number: int, last: bool) -> Row:
    return row | {"stamp": str(Stamp(model.mark, source, _name_hash(row), _text_hash(row), number, last))}


def renamed(row: Row, name: str) -> Row | None:
    """The row of a video that has moved. None if a person wrote its name, which then stays."""
    if not (stamp := stamp_of(row)) or stamp.name != _name_hash(row):
        return None
    return row | {"video": name, "stamp": str(stamp._replace(name=_name_hash({"video": name})))}


def is_edited(row: Row) -> bool:
    """Whether a person added the row, changed its video, times or caption, or wrote in a column of their own."""
    stamp = stamp_of(row)
    return not stamp or (stamp.name, stamp.text) != (_name_hash(row), _text_hash(row)) or bool(row.keys() - COLUMNS)


def in_order(row: Row) -> Row:
    """The same keys in the same order, whichever format the row was read from."""
    row = {"version": None} | ({"confidence": None} if "caption" in row else {}) | row
    return {name: row[name] for name in COLUMNS if name in row} | row


def encodable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode("utf-8", "replace").decode()


def _name_hash(row: Row) -> str:
    return digest(_words(encodable(row["video"])))[:4]


def _text_hash(row: Row) -> str:
    times = [None if row.get(edge) is None else round(1000 * row[edge]) for edge in ("start", "end")]
    return digest([*times, _words(row.get("caption", ""))])[:8]


def _words(text: str) -> list[str]:
    """A program that saves a table may change its spaces, or the spelling of its accents. That is no edit."""
    return unicodedata.normalize("NFC", text).split()
