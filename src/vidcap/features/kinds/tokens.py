"""What a vision-language model's frozen vision tower makes of a few frames, evenly spaced in time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from vidcap import hardware
from vidcap.data.video import Clip, Fit, Sampling, sample_together
from vidcap.errors import ClipError, VidcapError
from vidcap.features.backbones.weights import family_of
from vidcap.features.extractor import EmbedText, Extractor, Outcome
from vidcap.features.kinds.network import NetworkFeature
from vidcap.features.sampling import Reader
from vidcap.settings.schema import Range

if TYPE_CHECKING:
    from vidcap.features.backbones.vision_language import VisionLanguageModel

_FRAMES_AT_ONCE = {"cpu": 1, "cuda": 16}


@dataclass(frozen=True, kw_only=True)
class Tokens(NetworkFeature):
    kind: str = "tokens"
    frames: Annotated[int, Range(1, 64)] = 3
    side: Annotated[int, Range(32, 2048)] = 512  # frames are stretched to a square, so all give as many tokens

    def __post_init__(self) -> None:
        if family_of(self.backbone) != "transformers":
            raise VidcapError(f"{self.backbone} is not an image-text-to-text model, which `kind: tokens` needs.")

    def model(self, own: Extractor[Self]) -> "VisionLanguageModel":
        from vidcap.features.backbones.vision_language import load_vision_language

        return load_vision_language(self.backbone, own.assets, own.precision)

    @classmethod
    def reader(cls, extractors: Sequence[Extractor[Self]]) -> Reader:
        settings = extractors[0].settings
        return partial(sample_together, samplings=[Sampling(Fit(stretch=(settings.side,) * 2), settings.frames)])

    @classmethod
    def extract(cls, extractors: Sequence[Extractor[Self]], clips: list[Clip]) -> Iterator[Outcome]:
        """A clip's rows are the tokens of its first frame, then those of its second, and so on."""
        from vidcap.features.batching import Lane, run_batched

        model = extractors[0].settings.model(extractors[0])
        lane = Lane(model.visual_tokens, _FRAMES_AT_ONCE[hardware.device().type])
        for outcome in run_batched([lane], cls.decoded(extractors, clips)):
            yield outcome if isinstance(outcome, ClipError) else [np.concatenate(outcome[0])]

    def warm_up(self, own: Extractor[Self]) -> None:
        import torch

        with torch.no_grad():  # weights that were loaded in inference mode could not serve for tuning
            self.model(own).visual_tokens(torch.zeros(1, self.side, self.side, 3, dtype=torch.uint8))

    def text_embedder(self, own: Extractor[Self]) -> EmbedText | None:
        return None
