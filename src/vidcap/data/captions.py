"""A data set's annotations, gathered by clip from any number of caption files."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vidcap.data.caption_rows import read_rows
from vidcap.data.videos_folder import VIDEO_SUFFIXES
from vidcap.errors import VidcapError

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {"training": "train", "validate": "val", "validation": "val", "valid": "val", "dev": "val"}
_SPLIT_NAMES |= {"testing": "test"}
_WORD = re.compile(r"[^\W_]")
_SURROGATES = re.compile("[\ud800-\udfff]")


@dataclass
class Annotation:
    captions: list[str] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)  # more than one is an error, which validation reports
    categories: set[str] = field(default_factory=set)
    number: str = ""


def clip_id(name: str) -> str:
    """An id as written, without a video file's extension, and with one spelling of accents and separators."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix.lower() in VIDEO_SUFFIXES else name


def category_name(label: str | int) -> str:
    return re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFC", str(label)).strip().casefold())


def read_captions(paths: Sequence[Path]) -> dict[str, Annotation]:
    """Annotations in order of clip id, so that the order of files and clips makes no difference."""
    clips: dict[str, Annotation] = {}
    for path in dict.fromkeys(path.resolve() for path in paths):
        written, clip = None, Annotation()
        for row in read_rows(path):
            if row.id != written:
                written, clip = row.id, clips.setdefault(clip_id(row.id), Annotation())
            if _WORD.search(row.caption):  # "-" and "..." are ways to leave a cell blank
                # Also clears the line breaks and form feeds that would misalign a line-based scorer.
                clip.captions.append(" ".join(_SURROGATES.sub("", row.caption).split()))
            if split := row.split.lower():
                clip.splits.add(_SPLIT_NAMES.get(split, split))
            if row.number:
                clip.number = row.number
            if row.category:
                clip.categories.add(category_name(row.category))
        if written is None:
            raise VidcapError(f"{path} holds no captions.")
    return dict(sorted(clips.items()))


def seeded_split(clip: str, seed: int, val_share: float, test_share: float) -> str:
    """A split that depends on the id alone, so that a clip keeps it when others are added."""
    place = int.from_bytes(hashlib.sha256(f"{seed}:{clip}".encode()).digest()[:8]) / 2**64
    return "val" if place < val_share else "test" if place >= 1 - test_share else "train"
