"""What the kinds that run a pretrained network have in common."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from vidcap import hardware
from vidcap.data.clip_tasks import clip_streams
from vidcap.data.video import Clip
from vidcap.errors import VidcapError
from vidcap.features.assets import Assets
from vidcap.features.backbones.weights import MEMO, family_of, find_weights, model_files
from vidcap.features.extractor import EmbedText, Extractor, Feature, Outcome
from vidcap.features.sampling import Reader, chunks
from vidcap.memo import Memo
from vidcap.settings.schema import to_plain
from vidcap.software import code_hash, installed_versions
from vidcap.storage import digest

if TYPE_CHECKING:
    from torch import Tensor

    from vidcap.features.backbones.base import Backbone
    from vidcap.features.batching import Lane

IMAGES_AT_ONCE = {"cpu": 8, "cuda": 288}
_LIBRARIES = ("torch", "torchvision", "timm", "open-clip-torch", "transformers")


@dataclass(frozen=True, kw_only=True)
class NetworkFeature(Feature):
    backbone: str
    weights: str | None = None
    revision: str | None = None

    SOURCES = ("weights", "revision")
    TAKES_VIDEO_NETWORK: ClassVar[bool] = False

    def batch_size(self, backbone: "Backbone", device: str) -> int:
        raise NotImplementedError

    def forward(self, backbone: "Backbone", images: "Tensor") -> "Tensor":
        """From a normalised batch of what `reader` decodes to its rows."""
        return backbone.forward(images)

    def lane(self, backbone: "Backbone") -> "Lane":
        from vidcap.features.batching import Lane

        size = max(1, self.batch_size(backbone, hardware.device().type))
        return Lane(lambda pixels: self.forward(backbone, backbone.normalise(pixels)), size, mean=self.ONE_ROW)

    @classmethod
    def reader(cls, extractors: Sequence[Extractor[Self]]) -> Reader:
        """What a worker decodes of a clip, with each extractor's index as its lane."""
        raise NotImplementedError

    @classmethod
    def decoded(cls, extractors: Sequence[Extractor[Self]], clips: list[Clip]) -> Iterator[Iterable[Any]]:
        decode = partial(chunks, cls.reader(extractors))
        return clip_streams([(decode, clip) for clip in clips])

    @classmethod
    def extract(cls, extractors: Sequence[Extractor[Self]], clips: list[Clip]) -> Iterator[Outcome]:
        from vidcap.features.batching import run_batched

        lanes = [each.settings.lane(backbone_of(each)) for each in extractors]
        return run_batched(lanes, cls.decoded(extractors, clips))

    def identity(self, precision: str) -> list[Any]:
        return [precision, {name: value for name, value in to_plain(self.portable()).items() if name != "revision"}]

    def find_assets(self, state: Path, precision: str) -> Assets:
        assets = find_weights(self.backbone, self.weights, state, self.revision)
        software = [code_hash(type(self).__module__), installed_versions(_LIBRARIES)]
        key = digest([self.kind, self.backbone, assets.hash, software])
        Memo(state / MEMO).remember(key, lambda: self._try(Extractor(self, assets, precision=precision)))
        return assets

    def _try(self, own: Extractor[Self]) -> bool:
        try:
            self.warm_up(own)
        except (TypeError, ValueError, AttributeError, KeyError, RuntimeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise VidcapError(f"vidcap cannot run {self.backbone} as a backbone ({cause}).") from error
        return True

    def model_files(self, assets: Assets) -> dict[str, Path]:
        return model_files(assets.folder, family_of(self.backbone))

    def warm_up(self, own: Extractor[Self]) -> None:
        from vidcap.features.batching import run_batched

        backbone = backbone_of(own)
        list(run_batched([self.lane(backbone)], [[(0, np.zeros((1, *self.input_shape(backbone), 3), np.uint8))]]))

    def input_shape(self, backbone: "Backbone") -> tuple[int, ...]:
        return backbone.shape

    def text_embedder(self, own: Extractor[Self]) -> EmbedText | None:
        return backbone_of(own).text_embedder()


def backbone_of(extractor: Extractor[NetworkFeature]) -> "Backbone":
    """The extractor's network, loaded and checked to be of the right sort."""
    from vidcap.features.backbones.loading import load_backbone

    settings = extractor.settings
    backbone = load_backbone(settings.backbone, extractor.assets, extractor.precision)
    if settings.TAKES_VIDEO_NETWORK and not backbone.frames:
        raise VidcapError(f"{settings.backbone} is an image network. Use it with kind: frames or kind: pyramid.")
    if backbone.frames and not settings.TAKES_VIDEO_NETWORK:
        raise VidcapError(f"{settings.backbone} is a video network. Use it with kind: segments.")
    return backbone
