"""Divide the training clips, so that a trial needs none of the validation and test clips."""

from collections.abc import Mapping

from vidcap.errors import VidcapError
from vidcap.settings.sections import Gate
from vidcap.storage import digest

Fold = dict[str, str]  # by clip id: "train", "val" for early stopping and the members' weights, or "test" to be judged

_PARTS = 5  # of which a single fold is one
_VAL_EVERY = 8


def make_folds(videos: Mapping[str, str], count: int, seed: int) -> list[Fold]:
    """`videos` gives the hash of each training clip's video. Clips that have the same one stay together."""
    order, parts = sorted(set(videos.values()), key=lambda video: digest([seed, video])), count if count > 1 else _PARTS
    if len(order) < max(parts, 4):
        raise VidcapError(f"{len(order)} training videos are too few to divide. Add videos, or lower --folds.")
    folds = []
    for part in range(count):
        rest = [video for at, video in enumerate(order) if at % parts != part]
        roles = {video: "train" if at % _VAL_EVERY else "val" for at, video in enumerate(rest)}
        folds.append({clip: roles.get(video, "test") for clip, video in videos.items()})
    if (judged := sum(map(len, map(judged_in, folds)))) < Gate.MIN_CLIPS:
        raise VidcapError(
            f"Trials would be judged on only {judged} clips, and they need {Gate.MIN_CLIPS}. Add training clips, "
            f"or judge on all of them with --folds {_PARTS}."
        )
    return folds


def judged_in(fold: Fold) -> list[str]:
    return [clip for clip, role in fold.items() if role == "test"]
