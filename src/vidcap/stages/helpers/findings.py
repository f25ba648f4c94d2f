"""What validation has found so far, and its report."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from vidcap.data.captions import SPLITS, Annotation
from vidcap.data.copies import Video
from vidcap.data.video import Clip
from vidcap.stages.helpers import outputs

_PREVIEWED = 5  # clips


@dataclass
class Findings:
    clips: dict[str, Annotation] = field(default_factory=dict)  # those still in use
    set_aside: dict[str, Annotation] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)  # the reasons
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    sources: dict[str, Clip] = field(default_factory=dict)  # each clip's file, or its span of one
    hashes: dict[str, str] = field(default_factory=dict)  # of each clip's whole file, or else of its arrays
    arrays: dict[str, str] = field(default_factory=dict)  # by precomputed feature, a fingerprint of its file
    videos: dict[str, Video] = field(default_factory=dict)
    copies: dict[str, list[str]] = field(default_factory=dict)  # by held-out clip, the hashes of its copies in train

    def exclude(self, clip: str, reason: str) -> None:
        self.set_aside[clip] = self.clips.pop(clip)
        self.excluded[clip] = reason

    def report(self) -> outputs.ValidationReport:
        sizes = Counter(split for clip in self.clips.values() for split in clip.splits)
        return {
            "ok": not self.errors,
            "clips": len(self.clips),
            "captions": sum(len(clip.captions) for clip in self.clips.values()),
            "splits": {split: sizes[split] for split in SPLITS},
            "excluded": [{"id": clip, "reason": reason} for clip, reason in sorted(self.excluded.items())],
            "errors": self.errors,
            "notes": self.notes,
            "expectations": self.expectations,
            "read": self.read,
            "preview": [_example(name, clip) for name, clip in islice(self.clips.items(), _PREVIEWED)],
        }


def _example(name: str, clip: Annotation) -> outputs.Example:
    start, end = clip.span or (None, None)
    split, category = min(clip.splits, default=None), min(clip.categories, default=None)
    return outputs.Example(
        id=name, video=clip.video, start=start, end=end, split=split, category=category, captions=clip.captions
    )
