"""One embedding for each of a few frames, evenly spaced in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Self

from vidcap.data.video import Sampling, sample_together
from vidcap.features.extractor import Extractor
from vidcap.features.kinds.network import IMAGES_AT_ONCE, NetworkFeature, backbone_of
from vidcap.features.sampling import Reader
from vidcap.settings.schema import Range

if TYPE_CHECKING:
    from vidcap.features.backbones.base import Backbone


@dataclass(frozen=True, kw_only=True)
class Frames(NetworkFeature):
    kind: str = "frames"
    frames: Annotated[int, Range(1, 512)] = 8

    def joins(self, own: Extractor[Self], group: Sequence[Extractor[Self]]) -> bool:
        return own.decoder == "pyav"  # decord gives frames in only one size

    @classmethod
    def reader(cls, extractors: Sequence[Extractor[Self]]) -> Reader:
        samplings = [Sampling(backbone_of(each).fit, each.settings.frames) for each in extractors]
        return partial(sample_together, samplings=samplings)

    def batch_size(self, backbone: "Backbone", device: str) -> int:
        """Small, because a lone clip's batch is padded.

        On a CPU 4 frames run about as fast as 8. A GPU gets through batches of 32 faster than the workers decode.
        """
        return min(IMAGES_AT_ONCE[device], max(self.frames, 4)) if device == "cpu" else 32
