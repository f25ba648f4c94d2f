"""The names that people give to columns and to splits."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

SPLITS = ("train", "val", "test")
_SPLIT_SYNONYMS = {"training": "train", "testing": "test"} | dict.fromkeys(
    ("validate", "validation", "valid", "dev"), "val"
)

# By role, the names that a column or key may have, best first, as `plain` spells them.
_NAMES = {
    "id": (
        *("videoid", "clipid", "imageid", "vid", "video", "clip", "filename", "file", "videoname", "videopath", "id"),
        *("videofile", "videofilename", "clipname", "filepath", "path", "youtubeid", "ytid"),
    ),
    "caption": (
        *("caption", "captions", "encap", "sentence", "sentences", "description", "descriptions", "text", "texts"),
        "narration",
    ),
    "split": ("split", "subset", "partition", "set"),
    "category": ("category", "categoryid"),
    "language": ("language", "lang", "locale", "languagecode"),
}


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name in lower case and without separators."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def words_of(name: str) -> set[str]:
    """The words of a name such as `val_1`, `startTime` or `test2014`."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def unnumbered(name: str) -> str:
    return plain(name).rstrip("0123456789")


def named_for(role: str, columns: Iterable[str]) -> list[str]:
    """The columns that have one of the role's usual names, best first. Caption columns may be numbered."""
    known, spelling = _NAMES[role], unnumbered if role == "caption" else plain
    return sorted((name for name in columns if spelling(name) in known), key=lambda name: known.index(spelling(name)))


@lru_cache(maxsize=4096)
def split_name(label: str) -> str:
    """One of SPLITS for a label such as `Validation` or `val_1`. Any other label is returned in lower case."""
    label = unicodedata.normalize("NFKC", label).lower()
    name = re.sub(r"[_ -]?\d+$", "", label)
    return name if name in SPLITS else _SPLIT_SYNONYMS.get(name, label)


def split_among(labels: Iterable[str]) -> str:
    """The split that these labels name, or "" if they name none or several."""
    found = {split_name(label) for label in labels} & set(SPLITS)
    return found.pop() if len(found) == 1 else ""
