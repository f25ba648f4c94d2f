"""A data set's annotations, gathered by clip from any number of caption files."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from vidcap.data.caption_rows import read_rows
from vidcap.data.videos_folder import without_suffix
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
    file: str = ""  # the id as written, if it has an extension


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def clip_id(name: str) -> str:
    """An id without a video file's extension, and with one spelling of accents and separators."""
    return without_suffix(_spelling(name))


@lru_cache(maxsize=4096)
def category_name(label: str | int) -> str:
    """One spelling for each label: 3, "3.0" and "03" are the same, and the usual marks of a gap are none."""
    name = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    if name in ("nan", "n/a", "#n/a", "null"):
        return ""
    with suppress(ValueError):
        return f"{float(name):.15g}"
    return name


def read_captions(paths: Sequence[Path]) -> dict[str, Annotation]:
    """Annotations in order of clip id, so that the order of files and clips makes no difference."""
    clips: dict[str, Annotation] = {}
    for path in dict.fromkeys(path.resolve() for path in paths):
        written, clip = None, Annotation()
        for row in read_rows(path):
            if row.id != written:
                written, clip = row.id, clips.setdefault(_spelling(row.id), Annotation())
            if _WORD.search(row.caption):  # "-" and "..." are ways to leave a cell blank
                # Also clears the line breaks and form feeds that would misalign a line-based scorer.
                clip.captions.append(" ".join(_SURROGATES.sub("", row.caption).split()))
            if split := unicodedata.normalize("NFKC", row.split).lower():
                clip.splits.add(_SPLIT_NAMES.get(split, split))
            if row.number:
                clip.number = row.number
            if row.category and (category := category_name(row.category)):
                clip.categories.add(category)
        if written is None:
            raise VidcapError(f"{path} holds no captions.")
    return dict(sorted(_without_extensions(clips).items()))


def _without_extensions(clips: dict[str, Annotation]) -> dict[str, Annotation]:
    """`a.mp4` and `a` are one clip, named `a`. Only if there is an `a.mov` too do the two keep their extensions."""
    files = {name: clip_id(name) for name in clips if clip_id(name) != name}
    uses = Counter(files.values())
    for name, stem in files.items():
        clips[name].file = name
        if uses[stem] == 1:
            clip, bare = clips.pop(name), clips.get(stem, Annotation())
            clips[stem] = Annotation(
                clip.captions + bare.captions,
                clip.splits | bare.splits,
                clip.categories | bare.categories,
                clip.number or bare.number,
                name,
            )
    return clips


def seeded_split(clip: str, seed: int, val_share: float, test_share: float) -> str:
    """A split that depends on the id alone, so that a clip keeps it when others are added."""
    place = int.from_bytes(hashlib.sha256(f"{seed}:{clip}".encode()).digest()[:8]) / 2**64
    return "val" if place < val_share else "test" if place >= 1 - test_share else "train"
