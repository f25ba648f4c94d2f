"""Find each annotated clip in a folder of videos, as a file of its own or as a span of one."""

from collections.abc import Mapping
from pathlib import Path

from vidcap.data.captions import Annotation
from vidcap.data.video import Clip
from vidcap.data.videos_folder import NameIndex
from vidcap.errors import ClipError


def locate_clips(clips: Mapping[str, Annotation], folder: Path, videos: list[Path]) -> dict[str, Clip | ClipError]:
    """A span that has already been cut to a file, named `<video>_<start>_<end>`, is the whole of that file."""
    index = NameIndex(((path.relative_to(folder).as_posix(), path) for path in videos), f"videos in {folder}")
    cut_names = {name: _cut_names(name, clip) for name, clip in clips.items()}
    files = index.match(each for name, clip in clips.items() for each in (clip.file or clip.video, *cut_names[name]))
    located: dict[str, Clip | ClipError] = {}
    for name, clip in clips.items():
        cut = next((path for each in cut_names[name] if isinstance(path := files[each], Path)), None)
        whole = files[clip.file or clip.video]
        if cut:
            located[name] = Clip(cut)
        elif isinstance(whole, ClipError):
            located[name] = whole
        else:
            located[name] = Clip(whole, start=clip.span[0], end=clip.span[1]) if clip.span else Clip(whole)
    return located


def _cut_names(name: str, clip: Annotation) -> list[str]:
    if not clip.span:
        return []
    start, end = clip.span
    return [name, f"{clip.video}_{start:06.15g}_{end:06.15g}"]  # Kinetics and VATEX pad their seconds
