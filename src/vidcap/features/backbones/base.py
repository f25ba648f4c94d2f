"""What every backbone looks like to the extractors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from vidcap import hardware
from vidcap.data.video import Fit
from vidcap.errors import VidcapError, some, unless_failed
from vidcap.features.batching import Lane, run_batched
from vidcap.progress import reporting

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SENTENCES_AT_ONCE = {"cpu": 32, "cuda": 512}


@dataclass(frozen=True)
class TextEncoder:
    tokenize: Callable[[list[str]], list[list[int]]]  # padded as the network needs, to only a few lengths
    forward: Callable[[Tensor], Tensor]  # (sentences, tokens) -> (sentences, size)

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """(sentences, size), in the space of the backbone's frames."""
        by_length = defaultdict(list)
        for index, row in enumerate(tokens := self.tokenize(list(sentences))):
            by_length[len(row)].append(index)
        rows: dict[int, np.ndarray] = {}
        lane = Lane(self.forward, _SENTENCES_AT_ONCE[hardware.device().type])
        with reporting("embedding", len(tokens), "sentence") as progress:
            for indices in by_length.values():
                outcomes = run_batched([lane], ([(0, np.array([tokens[index]]))] for index in indices))
                for index, outcome in zip(indices, outcomes, strict=True):
                    rows[index] = unless_failed(outcome)[0][0]
                    progress.update()
        return np.stack([rows[index] for index in range(len(tokens))])


@dataclass(frozen=True)
class Backbone:
    forward: Callable[[Tensor], Tensor]  # (batch, 3, side, side), or (batch, frames, 3, side, side) -> (batch, size)
    fit: Fit
    mean: Sequence[float]  # of pixels from 0 to 1
    std: Sequence[float]
    frames: int = 0  # 0 for an image network
    text: Callable[[], TextEncoder] | None = None
    network: nn.Module | None = None  # if it has linear layers that can run in 8 bits
    dtype: torch.dtype = torch.float32

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of its input."""
        return (self.fit.crop, self.fit.crop) if self.fit.crop else self.fit.size(1, 1)[::-1]

    def normalise(self, pixels: Tensor) -> Tensor:
        """(..., height, width, 3) uint8 -> the network's input."""
        shift, scale = self._affine
        return torch.addcmul(shift, pixels, scale).to(self.dtype).movedim(-1, -3)

    @cached_property
    def _affine(self) -> tuple[Tensor, Tensor]:
        mean, std = (255 * torch.tensor(values, device=hardware.device()) for values in (self.mean, self.std))
        return -mean / std, 1 / std

    def text_embedder(self) -> Callable[[Sequence[str]], np.ndarray] | None:
        return self.text().embed if self.text else None


def fill(network: nn.Module, weights: dict[str, Tensor], name: str) -> None:
    """Give every parameter its pretrained value. Spare weights, such as a classifier's, are ignored."""
    try:
        missing = network.load_state_dict(weights, strict=False, assign=True).missing_keys
    except RuntimeError as error:
        raise VidcapError(f"These weights are not those of {name}: {str(error).splitlines()[1].strip()}") from error
    if missing:
        raise VidcapError(f"These weights are not those of {name}: they lack {some(missing)}.")
