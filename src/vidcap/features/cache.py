"""The per-clip cache: one small file for each pair of an extractor's key and a clip's content hash."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from vidcap import hardware, replicas
from vidcap.data.video import Clip
from vidcap.errors import ClipError, TransientError, VidcapError
from vidcap.features import format1
from vidcap.features.extractor import Extractor, Extractors, Feature
from vidcap.features.passes import run_pass
from vidcap.memo import HASHES, Memo
from vidcap.progress import reporting, say
from vidcap.storage import replacing


class ClipCache:
    def __init__(self, state: Path) -> None:
        self._state, self._root = state, state / "features" / "v1"

    def _path(self, key: str, clip_hash: str) -> Path:
        return self._root / key[:32] / clip_hash[:2] / f"{clip_hash}.npy"

    def has(self, key: str, clip_hash: str) -> bool:
        return self._path(key, clip_hash).is_file()

    def get(self, key: str, clip_hash: str) -> np.ndarray:
        array: np.ndarray = np.load(self._path(key, clip_hash))
        return array

    def put(self, key: str, clip_hash: str, array: np.ndarray) -> None:
        with replacing(self._path(key, clip_hash)) as draft:
            np.save(draft, array)

    def fill(self, group: Extractors, clips: Mapping[str, Clip]) -> dict[str, ClipError]:
        """Cache one pass's features for each clip that lacks them. Clips are given, and failures returned, by hash."""
        for extractor in group.values():
            self._adopt(extractor, clips)
        lacking: dict[tuple[str, ...], list[str]] = {}
        for clip in clips:
            if names := tuple(name for name, item in group.items() if not self.has(item.key, clip)):
                lacking.setdefault(names, []).append(clip)
        count = sum(map(len, lacking.values()))
        say(f"{' + '.join(group)}: extracting {count:,} clips; {len(clips) - count:,} are cached.")
        failed: dict[str, ClipError] = {}
        for names, pending in lacking.items():
            failed |= self._compute({name: group[name] for name in names}, pending, clips)
        return failed

    def _adopt(self, extractor: Extractor[Feature], clips: Mapping[str, Clip]) -> None:
        """Features that are cached in float32 serve a run in 8 bits, which only approximates them."""
        in_8_bits = hardware.backbone_type(extractor.precision) == hardware.INT8
        exact = replace(extractor, precision="float32") if in_8_bits else extractor
        self._adopt_format1(exact, clips)
        for clip in clips if exact.key != extractor.key else ():
            if self.has(exact.key, clip) and not self.has(extractor.key, clip):
                self.put(extractor.key, clip, self.get(exact.key, clip))

    def _adopt_format1(self, extractor: Extractor[Feature], clips: Mapping[str, Clip]) -> None:
        for key in format1.old_keys(extractor, Memo(self._state / HASHES)):
            if (self._root / key[:32]).is_dir():
                lacking = (clip for clip in clips if self.has(key, clip) and not self.has(extractor.key, clip))
                for clip in format1.still_right(
                    extractor, {at: (clips[at].path, self._path(key, at)) for at in lacking}
                ):
                    self.put(extractor.key, clip, self.get(key, clip))

    def _compute(self, group: Extractors, pending: list[str], clips: Mapping[str, Clip]) -> dict[str, ClipError]:
        failed, hashes = {}, Memo(self._state / HASHES)
        waiting = [clips[clip] for clip in pending]
        hardware.announce(next(iter(group.values())).precision)
        with reporting(" + ".join(group), len(pending), "clip") as progress:
            for index, outcome in replicas.divided(partial(run_pass, group), waiting, lambda clip: clip.path):
                clip = clips[pending[index]]
                if (
                    not isinstance(outcome, TransientError)
                    and clip.content_hash(hashes.file_hash(clip.path)) != pending[index]
                ):
                    raise VidcapError(f"{clip.path} changed while it was being read. Start the run again.")
                if isinstance(outcome, ClipError):
                    failed[pending[index]] = outcome
                else:
                    for name, array in outcome.items():
                        self.put(group[name].key, pending[index], array)
                progress.update()
        return failed
