"""Records in a file for each video: a .txt with a caption on each line, or the timed cues of an .srt or .vtt."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vidcap.data.annotations.cells import CellError
from vidcap.data.annotations.names import split_among
from vidcap.data.annotations.table import Record, Table, read_text
from vidcap.data.annotations.times import Notation
from vidcap.data.videos_folder import Listing, without_suffix
from vidcap.errors import VidcapError, some

SUBTITLE_SUFFIXES = (".srt", ".vtt")
_LANGUAGE = re.compile(r"(.+)\.([a-z]{2,3}(?:[-_][A-Za-z]{2,4})?)")  # as in talk.en-GB.vtt
_TIMING = re.compile(r"\s*(\d\S*?)\s*-->\s*(\S+).*")
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_STYLING = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<\d[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)


def read_sidecar(path: Path) -> Table:
    records = _records(path, *_video_and_language(path.stem, set()))
    return Table(path, "line", list(records), folder=path.parent, of_one_video=True)


def read_sidecars(folder: Path, listing: Listing) -> list[Table]:
    """One table for each split that sub-folders are named for, and one for the rest.

    In a folder that holds videos, a text file counts only if it is named for one of them.
    """
    videos = {without_suffix(path.relative_to(folder).as_posix()) for path in listing.videos}
    parts: dict[str, list[tuple[int, Record]]] = defaultdict(list)
    files_of: dict[str, Path] = {}
    described, strays = set(), []
    for path in (path for path in listing.others if path.suffix.lower() in (".txt", *SUBTITLE_SUFFIXES)):
        relative = path.relative_to(folder)
        video, language = _video_and_language(relative.with_suffix("").as_posix(), videos)
        if videos and without_suffix(video) not in videos:
            strays.append(str(relative))
            continue
        described.add(without_suffix(video))
        for number, record in _records(path, video, language):
            if files_of.setdefault(str(record), path) == path:  # an .srt and a .vtt may say the same
                parts[split_among(relative.parent.parts)].append((number, record))
    tables = [Table(folder, "line", records, split, folder) for split, records in sorted(parts.items())]
    if tables and strays:
        tables[0].notes.append(f"These files in {folder} are named for no video, and are not read: {some(strays)}.")
    if tables and (bare := sorted(videos - described)):
        tables[0].notes.append(
            f"These videos in {folder} have no captions beside them, and are not used: {some(bare)}."
        )
    return tables


def _video_and_language(stem: str, videos: set[str]) -> tuple[str, str]:
    stem = unicodedata.normalize("NFC", stem)
    if without_suffix(stem) == stem and stem not in videos and (tagged := _LANGUAGE.fullmatch(stem)):
        return tagged[1], tagged[2]
    return stem, ""


def _records(path: Path, video: str, language: str) -> Iterator[tuple[int, Record]]:
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", read_text(path))]
    clip, cues = {"id": video, "language": language}, list[tuple[int, Record]]()
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
        cues += _cues(path, lines)
    else:
        cues += ((number, {"caption": [line]}) for number, line in enumerate(lines, 1) if line)
    for number, cue in cues or [(1, {})]:  # an empty file gives a clip without a caption, which validation reports
        yield number, clip | cue


def _cues(path: Path, lines: list[str]) -> Iterator[tuple[int, Record]]:
    """A cue's text runs from its times to the next blank line, or to the next cue's number or times."""
    is_vtt = path.suffix.lower() == ".vtt"
    timings = {at: found for at, line in enumerate(lines) if (found := _TIMING.fullmatch(line))}
    texts: dict[int, list[str]] = {at: [] for at in timings}
    current: list[str] | None = None
    for at, line in enumerate(lines):
        if at in timings or not line:
            current = texts.get(at)
        elif at + 1 in timings and (current is None or line.isdigit()):
            continue  # the next cue's number or name
        elif current is not None:
            current.append(line)
        elif is_vtt and _VTT_BLOCK.match(line):
            current = []
        else:
            raise VidcapError(
                f"{path}, line {at + 1}: {line[:40]!r} belongs to no cue. A cue starts with its times, "
                "such as 00:00:01.500 --> 00:00:04.000, and has no blank line inside."
            )
    for at, found in timings.items():
        try:
            start, end = (Notation().seconds(time) for time in found.groups())
        except CellError as error:
            raise VidcapError(f"{path}, line {at + 1}: {error}") from error
        text = _STYLING.sub("", " ".join(texts[at]))
        yield at + 1, {"start": start, "end": end, "caption": [html.unescape(text) if is_vtt else text]}
