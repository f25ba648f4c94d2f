"""Find video files, and match clip ids to them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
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


@dataclass
class Listing:
    videos: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)  # thumbnails, and files that are not named as videos
    unreadable: list[Path] = field(default_factory=list)  # folders


def list_folder(folder: Path) -> Listing:
    """What a folder and its sub-folders hold, apart from hidden files."""
    if not folder.is_dir():
        raise VidcapError(f"{folder} is not a folder of videos.")
    found, visited = Listing(), set()
    walk = os.walk(folder, onerror=lambda error: found.unreadable.append(Path(error.filename)), followlinks=True)
    for parent, folders, names in walk:
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        video_stems = {file.stem for file in files if file.suffix.lower() in VIDEO_SUFFIXES - _PICTURE_SUFFIXES}
        for file in files:
            suffix = file.suffix.lower()
            is_video = suffix in VIDEO_SUFFIXES and not (suffix in _PICTURE_SUFFIXES and file.stem in video_stems)
            (found.videos if is_video else found.others).append(file)
    return Listing(sorted(found.videos), sorted(found.others), sorted(found.unreadable))


def expand(sources: Sequence[Path]) -> list[tuple[str, Path]]:
    """Files, and the videos within folders, each with its name relative to what was given.

    A sub-folder that cannot be read is among them, so that it fails as an unreadable video does.
    """
    named: list[tuple[str, Path]] = []
    for source in sources:
        if not source.is_dir():
            named.append((source.name, source))
            continue
        found = list_folder(source)
        if found.others:
            others = some(str(path.relative_to(source)) for path in found.others)
            say(
                f"Passed over in {source}, as not videos by their names: {others}. A file that you name is always read."
            )
        if not found.videos and not found.unreadable:
            raise VidcapError(f"{source} holds no video files.")
        named += [(path.relative_to(source).as_posix(), path) for path in (*found.videos, *found.unreadable)]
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
        if stem != clip:
            matches = [match for match in matches if match[0].lower().endswith(clip[len(stem) :].lower())] or matches
        if len(matches) > 1:
            matches = [match for match in matches if Path(match[0]).suffix.lower() not in _RARE_SUFFIXES] or matches
        if len(matches) > 1:
            raise ClipError(f"its id fits several of the {self._what}: {some(name for name, _ in matches)}")
        if not matches:
            raise ClipError(f"not found among the {self._what}")
        return matches[0]
