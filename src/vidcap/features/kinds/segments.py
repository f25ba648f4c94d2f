"""A video network's embedding, averaged over consecutive segments or taken once over the whole clip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from vidcap.data.video import Clip, Fit, read_frames, sample_frames
from vidcap.features.extractor import Extractor
from vidcap.features.kinds.network import NetworkFeature, backbone_of
from vidcap.features.sampling import Reader
from vidcap.settings.schema import Range

if TYPE_CHECKING:
    from vidcap.features.backbones.base import Backbone

_FRAMES_AT_ONCE = {"cpu": 8, "cuda": 512}


@dataclass(frozen=True, kw_only=True)
class Segments(NetworkFeature):
    kind: str = "segments"
    length: Annotated[int, Range(1, 512)] = 16
    spread: bool = False

    ONE_ROW = TAKES_VIDEO_NETWORK = True

    @classmethod
    def reader(cls, extractors: Sequence[Extractor[Self]]) -> Reader:
        (extractor,) = extractors
        backbone = backbone_of(extractor)
        return partial(extractor.settings._segments, backbone.fit, backbone.frames)

    def _segments(self, fit: Fit, keep: int, clip: Clip) -> Iterator[tuple[int, np.ndarray]]:
        """Each run of `length` frames is thinned to the `keep` that the network takes."""
        if self.spread:
            yield 0, np.stack(list(sample_frames(clip, fit, keep)))
            return
        frames, first = read_frames(clip, fit), True
        # A last, partial run is dropped, unless it is all that the clip has: then its frames are repeated.
        while (run := list(islice(frames, self.length))) and (first or len(run) == self.length):
            yield 0, np.stack([run[(2 * index + 1) * len(run) // (2 * keep)] for index in range(keep)])
            first = False

    def input_shape(self, backbone: "Backbone") -> tuple[int, ...]:
        return backbone.frames, *backbone.shape

    def batch_size(self, backbone: "Backbone", device: str) -> int:
        return _FRAMES_AT_ONCE[device] // backbone.frames
