"""What a cell holds: a label, or one or more captions."""

import ast
import json
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import regex

from vidcap.errors import VidcapError

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# A list or tuple as Python, JSON or NumPy prints it. NumPy leaves out the commas.
_PRINTED_LIST = regex.compile(rf"[\[(]\s*+(?:(?:(?P<item>{_STRING})|None|nan|null)\s*+,?\s*+)*+[\])]", regex.DOTALL)
_QUOTE = r"""['"\p{Pi}\p{Pf}]"""
_BROKEN_LIST = regex.compile(rf"\[\s*(?:{_QUOTE}.*{_QUOTE}\s*,|[\[{{]\s*{_QUOTE}|{_QUOTE}[^\]]*$)", regex.DOTALL)
_SENTENCE = regex.compile(r"\p{L}\S*\s+\S*\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}")
# Prose has a space after a semicolon and no full stop before it. The end of `&amp;` is no separator either.
_JOINT = regex.compile(r"\|+|(?<!&#?\w{2,6});(?=\S)|(?<=[.!?]);")
_LOOSE_JOINT = regex.compile(r"\|+|(?<!&#?\w{2,6});|[\r\n]+")


class CellError(VidcapError):
    """A cell cannot be read. Whoever knows its file and line adds them."""


def text_of(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, dict | list):
        raise CellError(f"it holds {json.dumps(cell, default=str)[:60]} where an id, a caption or a label should be.")
    if isinstance(cell, float) and (cell.is_integer() or cell != cell):  # as pandas writes a column with gaps
        cell = int(cell) if cell == cell else None
    return "" if cell is None else str(cell)


@lru_cache(maxsize=4096)
def label_name(label: str | int) -> str:
    """One spelling for each label: 3, "3.0" and "03" are the same, and the usual marks of a gap are none."""
    name = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    if name in ("nan", "n/a", "#n/a", "null"):
        return ""
    with suppress(ValueError):
        return f"{float(name):.15g}"
    return name


def are_sentences(cells: Sequence[Any]) -> bool:
    """Whether at least half of these cells hold several words."""
    texts = [cell[0] if isinstance(cell, list) else cell for cell in cells]
    sentences = sum(isinstance(text, str) and bool(_SENTENCE.search(text)) for text in texts)
    return bool(texts) and 2 * sentences >= len(texts)


def joint_of(cells: Sequence[Any], plural: bool) -> "regex.Pattern[str] | None":
    """What joins several captions within these cells of a column, if anything does.

    A column whose name is a plural needs less evidence.
    """
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]

    def is_usual(joint: "regex.Pattern[str]") -> bool:
        parts = (joint.split(text) for text in texts)
        return 2 * sum(sum(bool(_SENTENCE.search(part)) for part in each) > 1 for each in parts) > len(texts)

    if plural:
        return _LOOSE_JOINT if is_usual(_LOOSE_JOINT) else _JOINT
    return _JOINT if is_usual(_JOINT) else None


def captions_in(cell: Any, joint: "regex.Pattern[str] | None") -> list[Any]:
    """A cell's captions. Where a list is matched with a list of spans, an item may itself be a list."""
    if isinstance(cell, list):
        return cell
    text = text_of(cell)
    if text[:1] in ("[", "("):
        if found := _PRINTED_LIST.fullmatch(text):
            return [_unquoted(item) for item in found.captures("item")]
        if _BROKEN_LIST.match(text):
            raise CellError(f"{text[:60]!r} starts as a list, but is not a whole list of quoted captions.")
    return joint.split(text) if joint else [text]


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return str(json.loads(item, strict=False))  # first, because only JSON writes an emoji as two escapes
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return str(ast.literal_eval(item))
    return item[1:-1]
