"""Find video files, and match clip ids to them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from vidcap.errors import ClipError, VidcapError, some
from vidcap.progress import say

T = TypeVar("T")

_PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
# Raw streams and soundtracks often lie beside a finished video of the same stem, which an id then means.
_RARE_SUFFIXES = {
    *(".3g2", ".3gpp", ".apng", ".divx", ".f4v", ".h264", ".h265", ".hevc", ".ivf", ".m1v", ".m2t", ".m2v"),
    *(".mjpeg", ".mjpg", ".mpe", ".nut", ".ogg", ".ogm", ".qt", ".rmvb"),
}
VIDEO_SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".rm", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
    *_RARE_SUFFIXES,
    *_PICTURE_SUFFIXES,
}
FILM_SUFFIXES = VIDEO_SUFFIXES - _PICTURE_SUFFIXES
_OTHERS_SHOWN = 5


@dataclass
class Listing:
    videos: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)  # thumbnails, and files that are not named as videos
    unreadable: list[Path] = field(default_factory=list)  # folders


def list_folder(folder: Path) -> Listing:
    """What a folder and its sub-folders hold, apart from hidden files."""
    if not folder.is_dir():
        raise VidcapError(f"{folder} is not a folder of videos.")
    found = Listing()
    for kind, path in _walk(folder):
        getattr(found, kind).append(path)
    return Listing(sorted(found.videos), sorted(found.others), sorted(found.unreadable))


def _walk(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file in no particular order, with the field of a `Listing` that it belongs to."""
    visited, failures = set(), list[OSError]()
    for parent, folders, names in os.walk(folder, onerror=failures.append, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        pictured = {stem for stem, suffix in map(stem_and_suffix, names) if suffix in _PICTURE_SUFFIXES}
        filmed = {stem for stem, suffix in map(stem_and_suffix, names) if stem in pictured and suffix in FILM_SUFFIXES}
        for name in (name for name in names if not name.startswith(".")):
            stem, suffix = stem_and_suffix(name)
            is_video = suffix in FILM_SUFFIXES or (suffix in _PICTURE_SUFFIXES and stem not in filmed)
            yield "videos" if is_video else "others", Path(parent, name)
    yield from (("unreadable", Path(error.filename)) for error in failures)


def stem_and_suffix(name: str) -> tuple[str, str]:
    """The suffix is in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if dot else (name, "")


def videos_in(source: Path) -> Iterator[tuple[str, Path]]:
    """A file, or the videos within a folder in no particular order, each with its name relative to what was given.

    A sub-folder that cannot be read is among them, so that it fails as an unreadable video does.
    """
    if not source.is_dir():
        yield source.name, source
        return
    videos, others, shown = 0, 0, list[str]()
    for kind, path in _walk(source):
        name = path.relative_to(source).as_posix()
        if kind == "others":
            others, shown = others + 1, sorted([*shown, name])[:_OTHERS_SHOWN]
        else:
            videos += 1
            yield name, path
    if others:
        names = some(shown) + (f" and {others - len(shown):,} more" if others > len(shown) else "")
        say(f"Passed over in {source}, as not videos by their names: {names}. A file that you name is always read.")
    if not videos:
        raise VidcapError(f"{source} holds no video files.")


def expand(sources: Sequence[Path]) -> list[tuple[str, Path]]:
    return [video for source in sources for video in sorted(videos_in(source), key=lambda video: video[1])]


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

    def match(self, clips: Iterable[str]) -> dict[str, T | ClipError]:
        """Each id's item, or the reason why it has none. An item that several ids fit goes only to its own name."""
        outcomes: dict[str, T | ClipError] = {}
        claims = defaultdict(list)
        for clip in dict.fromkeys(clips):
            try:
                name, outcomes[clip] = self._find(clip)
                claims[name].append(clip)
            except ClipError as error:
                outcomes[clip] = error
        for name, rivals in claims.items():
            spellings = {name.casefold(), without_suffix(name).casefold()}
            for clip in rivals if len(rivals) > 1 else ():
                if clip.casefold() not in spellings:
                    outcomes[clip] = ClipError(
                        f"not found among the {self._what}: {name} fits several ids ({some(rivals)})"
                    )
        return outcomes

    def _find(self, clip: str) -> tuple[str, T]:
        """The item named `clip`, or else the only one whose path ends as the id does, or the id as its path does.

        The id's extension, if it has one, only chooses among files of one stem.
        """
        stem = without_suffix(clip)
        matches = self._exact.get(stem) or [
            (name, item)
            for name, item in self._by_last_part.get(stem.rpartition("/")[2], [])
            if f"/{without_suffix(name)}".endswith(f"/{stem}") or stem.endswith(f"/{without_suffix(name)}")
        ]
        if all(stem.endswith(f"/{without_suffix(name)}") for name, _ in matches):  # the one that says most of the id
            deepest = max((name.count("/") for name, _ in matches), default=0)
            matches = [match for match in matches if match[0].count("/") == deepest]
        if stem != clip:
            matches = [match for match in matches if match[0].lower().endswith(clip[len(stem) :].lower())] or matches
        if len(matches) > 1:
            matches = [match for match in matches if Path(match[0]).suffix.lower() not in _RARE_SUFFIXES] or matches
        if len(matches) > 1:
            raise ClipError(f"its id fits several of the {self._what}: {some(name for name, _ in matches)}")
        if not matches:
            raise ClipError(f"not found among the {self._what}")
        return matches[0]
