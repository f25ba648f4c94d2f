"""The clips that models are evaluated on: read, split and checked as a run would do it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vidcap.data.annotations.names import SPLITS, split_name
from vidcap.data.annotations.reading import Reading
from vidcap.data.captions import read_data_set
from vidcap.data.copies import find_copies
from vidcap.data.splits import complete_splits
from vidcap.data.videos_folder import NameIndex
from vidcap.errors import ClipError, VidcapError, nearest, unless_failed
from vidcap.features.arrays import PrecomputedArrays
from vidcap.features.table import checksum
from vidcap.memo import HASHES, Memo
from vidcap.settings.sections import Checks
from vidcap.stages.helpers.expectations import check_tables
from vidcap.stages.helpers.findings import Findings
from vidcap.stages.helpers.video_checks import check_videos
from vidcap.storage import digest
from vidcap.tracking.evaluation import ClipRecord, Evaluation, label_of

ALL = "all"  # in place of a split


@dataclass(frozen=True, kw_only=True)
class Request:
    videos: Path | None
    captions: list[Path]
    reading: Reading
    features: dict[str, Path]
    split: str | None


class LabelledSet:
    """The clips of every split are checked, since a chosen one may be a copy of one that a model was trained on."""

    def __init__(self, request: Request, checks: Checks, state: Path) -> None:
        data = read_data_set(request.captions, request.reading)
        stated = any("test" in clip.splits for clip in data.clips.values())
        self.split = split_name(request.split or ("test" if stated else ALL))
        if self.split not in (*SPLITS, ALL):
            raise VidcapError(f"--split knows no '{request.split}'. {nearest(self.split, (*SPLITS, ALL))}")
        self.notes = data.notes
        if self.split != ALL and (request.split or not all(clip.splits for clip in data.clips.values())):
            self.notes += complete_splits(data, checks, request.reading.pool, request.videos)
        self.chosen = [name for name, clip in data.clips.items() if self.split in (ALL, *clip.splits)]
        if not self.chosen:
            raise VidcapError(f"No clip is in the {self.split} split. Name another with --split, or give --split all.")
        if not request.split and len(self.chosen) < len(data.clips):
            self.notes.append("Only the test split is scored. --split all takes every clip.")
        self._state, self._found = state, Findings(clips=data.clips)
        self._arrays = {name: PrecomputedArrays(path) for name, path in request.features.items()}
        self._keys = {
            name: NameIndex(((key, key) for key in arrays), f"arrays in {request.features[name]}").match(data.clips)
            for name, arrays in self._arrays.items()
        }
        self._checksums: dict[str, dict[str, str]] = {}
        self.clips, self.sources, self.unusable = self._found.clips, self._found.sources, self._found.excluded

    def check(self, videos: Path | None, decoder: str) -> None:
        """Move the clips that cannot be used to `unusable`."""
        for name, reason in check_tables({name: self.clips[name] for name in self.chosen})["excluded"].items():
            self._found.exclude(name, reason)
        for name in filter(self.clips.__contains__, self.chosen):
            try:
                self._checksums[name] = {feature: checksum(self.array(feature, name)) for feature in self._arrays}
            except ClipError as error:
                self._found.exclude(name, str(error))
        if videos:
            check_videos(self._found, videos, decoder, Memo(self._state / HASHES), self._verdicts)

    @cached_property
    def _verdicts(self) -> Memo:
        return Memo(self._state / "verdicts.jsonl")

    def array(self, feature: str, clip: str) -> np.ndarray:
        return self._arrays[feature][unless_failed(self._keys[feature][clip])]

    def record(self, name: str, features: Iterable[str] = ()) -> ClipRecord:
        """A clip as a run with these precomputed features would have recorded it."""
        arrays = None
        for feature in features:
            arrays = digest([arrays, self._checksums.get(name, {}).get(feature, "")[:32]])
        record: ClipRecord = {"id": name, "label": label_of(name, self.clips[name].captions), "hash": arrays}
        record["copies"] = [arrays]  # for a run that had no videos
        if source := self.sources.get(name):
            record["hash"] = source.content_hash(video := self._found.hashes[name])
            if source.end is not None:
                record["span"] = {"video": video, "start": source.start, "end": source.end}
        return record

    def trained_on(self, model: Evaluation, features: list[str]) -> set[str]:
        """The chosen clips that a model was trained on, or that are copies of such clips in this set."""
        trained = {name for name in self.clips if model.trained_on(self.record(name, features))}
        fresh = [name for name in self.chosen if name in self.clips and name not in trained]
        if (videos := self._found.videos) and trained and fresh:
            ours, theirs = (
                {str(videos[name].path): videos[name] for name in each} for each in (fresh, sorted(trained))
            )
            copies = find_copies(ours, theirs, self._verdicts)
            trained |= {name for name in fresh if str(videos[name].path) in copies}
        return trained.intersection(self.chosen)
