"""Give a split to each clip that the caption files left without one. Spans of one video always share theirs."""

import hashlib
from collections import defaultdict
from pathlib import Path

from vidcap.data.annotations.names import split_among
from vidcap.data.captions import DataSet
from vidcap.data.locating import locate_clips
from vidcap.data.video import Clip
from vidcap.data.videos_folder import list_folder
from vidcap.errors import VidcapError, some
from vidcap.settings.sections import Checks


def seeded_split(video: str, seed: int, val_share: float, test_share: float) -> str:
    """A split that depends on the id alone, so that a video keeps it when others are added."""
    place = int.from_bytes(hashlib.sha256(f"{seed}:{video}".encode()).digest()[:8]) / 2**64
    return "val" if place < val_share else "test" if place >= 1 - test_share else "train"


def complete_splits(data: DataSet, checks: Checks, pool: bool, videos: Path | None = None) -> list[str]:
    """Returns notes on what was decided. Splits that are missing or in conflict after this are for the checks."""
    notes, clips, stated = [], data.clips.values(), defaultdict[str, set[str]](set)
    if by_folders := not pool and not any(clip.splits for clip in clips) and _split_by_folders(data, videos):
        notes.append("Videos in a folder that is named for a split are in that split.")
    for clip in clips:
        stated[clip.video] |= clip.splits
    for clip in clips:
        clip.splits = clip.splits or set(stated[clip.video])
    unplaced = [clip for clip in clips if not clip.splits]
    if data.unsplit and not (pool or by_folders) and any(clip.captions for clip in unplaced):
        raise VidcapError(
            f"There are several caption files, and neither a split column nor a name tells the split of "
            f"{some(data.unsplit)}. Give each file its split, as in --captions train=FILE --captions test=FILE, "
            "or add --pool to put their clips together and let each video's id decide its split."
        )
    if (data.split_by_file or by_folders) and not any("val" in clip.splits for clip in clips):
        notes.append("Nothing is named for validation, so some training videos, chosen by their ids, are used for it.")
        for clip in clips:
            if clip.splits == {"train"} and seeded_split(clip.video, checks.split_seed, checks.val_share, 0) == "val":
                clip.splits = {"val"}
    if len(unplaced) == len(clips) or (unplaced and (pool or by_folders)):
        which = "The captions" if len(unplaced) == len(clips) else f"The captions of {len(unplaced):,} clips"
        notes.append(f"{which} name no splits, so each video's id decides its split.")
        for clip in unplaced:
            clip.splits.add(seeded_split(clip.video, checks.split_seed, checks.val_share, checks.test_share))
    return notes


def _split_by_folders(data: DataSet, videos: Path | None) -> bool:
    """Take the splits from the folders that hold the videos, or that their ids name, if those tell any apart."""
    paths = {name: Path(clip.video) for name, clip in data.clips.items()}
    if videos:
        located = locate_clips(data.clips, videos, list_folder(videos).videos)
        paths = {name: clip.path.relative_to(videos) for name, clip in located.items() if isinstance(clip, Clip)}
    named = {name: split_among(path.parent.parts) for name, path in paths.items()}
    if len(set(named.values())) < 2:
        return False
    for name, split in named.items():
        data.clips[name].splits = {split} - {""}
    return True
