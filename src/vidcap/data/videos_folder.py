"""Find video files, and match clip ids to them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from vidcap.errors import ClipError, VidcapError, some

T = TypeVar("T")

_PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
VIDEO_SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".rm", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
    *_PICTURE_SUFFIXES,
}


def videos_under(folder: Path) -> list[Path]:
    """The videos in a folder and its sub-folders, in order. Hidden files, and videos' thumbnails, are passed over."""
    if not folder.is_dir():
        raise VidcapError(f"{folder} is not a folder of videos.")
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        films = {file.stem for file in files if file.suffix.lower() in VIDEO_SUFFIXES - _PICTURE_SUFFIXES}
        for file in files:
            suffix = file.suffix.lower()
            if suffix in VIDEO_SUFFIXES and not (suffix in _PICTURE_SUFFIXES and file.stem in films):
                found.append(file)
    return sorted(found)


def expand(sources: Sequence[Path]) -> list[tuple[str, Path]]:
    """Files, and the videos within folders, each with its name relative to what was given."""
    named: list[tuple[str, Path]] = []
    for source in sources:
        if not source.is_dir():
            named.append((source.name, source))
        elif videos := videos_under(source):
            named += [(path.relative_to(source).as_posix(), path) for path in videos]
        else:
            raise VidcapError(f"{source} holds no video files.")
    return named


def without_suffix(name: str) -> str:
    stem, dot, suffix = unicodedata.normalize("NFC", name).rpartition(".")
    return stem if stem and dot + suffix.lower() in VIDEO_SUFFIXES else stem + dot + suffix


class NameIndex(Generic[T]):
    """Looks ids up among names that exist. An id is never joined to a path, so it cannot lead out of the folder."""

    def __init__(self, named: Iterable[tuple[str, T]], what: str) -> None:
        self._what = what
        self._exact: dict[str, list[tuple[str, T]]] = defaultdict(list)
        self._by_last_part: dict[str, list[tuple[str, T]]] = defaultdict(list)
        for name, item in named:
            key = without_suffix(name)
            self._exact[key].append((name, item))
            self._by_last_part[key.rpartition("/")[2]].append((name, item))

    def find(self, clip: str) -> T:
        """The item named `clip`, or else the only one whose path ends as the id does, or the id as its path does.

        The id's extension, if it has one, only chooses among files of one stem.
        """
        stem = without_suffix(clip)
        matches = self._exact.get(stem) or [
            (name, item)
            for name, item in self._by_last_part.get(stem.rpartition("/")[2], [])
            if f"/{without_suffix(name)}".endswith(f"/{stem}") or stem.endswith(f"/{without_suffix(name)}")
        ]
        if stem != clip:
            matches = [match for match in matches if match[0].lower().endswith(clip[len(stem) :].lower())] or matches
        if len(matches) > 1:
            raise ClipError(f"its id fits several of the {self._what}: {some(name for name, _ in matches)}")
        if not matches:
            raise ClipError(f"not found among the {self._what}")
        return matches[0][1]
