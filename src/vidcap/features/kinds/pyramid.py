"""The paper's gcnn: 36 regions of each frame at two scales, pooled, and then averaged over time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from vidcap.data.video import Clip, Fit, Sampling, sample_together
from vidcap.errors import ClipError, VidcapError
from vidcap.features.extractor import Extractor, Outcome
from vidcap.features.kinds.network import IMAGES_AT_ONCE, NetworkFeature, backbone_of
from vidcap.features.sampling import Reader
from vidcap.settings.schema import Range

if TYPE_CHECKING:
    from torch import Tensor

    from vidcap.features.backbones.base import Backbone

Pooling = Literal["centre_mean", "mean_mean", "max_max"]
POOLINGS = get_args(Pooling)
REGIONS, _WHOLE_FRAME_REGIONS = 36, 10


@dataclass(frozen=True, kw_only=True)
class Pyramid(NetworkFeature):
    kind: str = "pyramid"
    fps: Annotated[float, Range(0.001, 60)] = 1.0
    pooling: Pooling = "mean_mean"

    ONE_ROW = True

    def joins(self, own: Extractor[Self], group: Sequence[Extractor[Self]]) -> bool:
        return replace(own, settings=replace(self, pooling=group[0].settings.pooling)).key == group[0].key

    @classmethod
    def extract(cls, extractors: Sequence[Extractor[Self]], clips: list[Clip]) -> Iterator[Outcome]:
        """The extractors differ only in their pooling, so the network runs once."""
        columns = [POOLINGS.index(each.settings.pooling) for each in extractors]
        for outcome in super().extract(extractors[:1], clips):
            yield outcome if isinstance(outcome, ClipError) else [outcome[0][:, column] for column in columns]

    @classmethod
    def reader(cls, extractors: Sequence[Extractor[Self]]) -> Reader:
        (extractor,) = extractors
        shape = extractor.settings.input_shape(backbone_of(extractor))
        return partial(sample_together, samplings=[Sampling(Fit(stretch=shape), fps=extractor.settings.fps)])

    def input_shape(self, backbone: "Backbone") -> tuple[int, int]:
        """The size of level 2: 512 pixels for a network that takes 224."""
        height, width = backbone.shape
        if height != width:
            raise VidcapError(f"{self.backbone} does not take square pictures, which kind: pyramid gives.")
        return (side := 2 * round(width * 256 / 224)), side

    def batch_size(self, backbone: "Backbone", device: str) -> int:
        return IMAGES_AT_ONCE[device] // REGIONS

    def forward(self, backbone: "Backbone", images: "Tensor") -> "Tensor":
        return _pool(backbone.forward(_regions(images, backbone.shape[0])).float())


def _regions(frames: "Tensor", side: int) -> "Tensor":
    """(n, 3, 512, 512) -> (n * 36, 3, 224, 224): level 1's ten crops, centre first, then level 2's 26."""
    import torch

    half = torch.nn.functional.avg_pool2d(frames, 2)
    near, far = half.shape[-1] - side, frames.shape[-1] - side
    level_1 = [(near // 2, near // 2), (0, 0), (0, near), (near, 0), (near, near)]
    level_2 = [(far * y // 4, far * x // 4) for steps in ((0, 2, 4), (1, 3)) for y in steps for x in steps]
    crops = []
    for level, corners in ((half, level_1), (frames, level_2)):
        for top, left in corners:
            crop = level[:, :, top : top + side, left : left + side].permute(0, 2, 3, 1)
            crops += [crop, crop.flip(2)]
    return torch.stack(crops, dim=1).flatten(0, 1).permute(0, 3, 1, 2)  # channels last in memory


def _pool(embeddings: "Tensor") -> "Tensor":
    """(n * 36, size) -> (n, 3, 2 * size): each frame under each of POOLINGS."""
    import torch

    frames = embeddings.unflatten(0, (-1, REGIONS))
    first, second = frames[:, :_WHOLE_FRAME_REGIONS], frames[:, _WHOLE_FRAME_REGIONS:]
    pairs = [(first[:, 0], second.mean(1)), (first.mean(1), second.mean(1)), (first.amax(1), second.amax(1))]
    return torch.stack([torch.cat(pair, dim=1) for pair in pairs], dim=1)
