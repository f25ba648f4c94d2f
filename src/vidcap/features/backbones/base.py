"""What every backbone looks like to the extractors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vidcap.data.video import Fit
from vidcap.errors import VidcapError, some

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class TextEncoder:
    tokenize: Callable[[list[str]], list[list[int]]]  # padded as the network needs, to only a few lengths
    forward: Callable[[Tensor], Tensor]  # (sentences, tokens) -> (sentences, size)


@dataclass(frozen=True)
class Backbone:
    forward: Callable[[Tensor], Tensor]  # (batch, 3, side, side), or (batch, frames, 3, side, side) -> (batch, size)
    fit: Fit
    mean: Sequence[float]  # of pixels from 0 to 1
    std: Sequence[float]
    frames: int = 0  # 0 for an image network
    text: Callable[[], TextEncoder] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of its input."""
        return (self.fit.crop, self.fit.crop) if self.fit.crop else self.fit.size(1, 1)[::-1]

    @property
    def side(self) -> int:
        return self.shape[0]


class _NoInit(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


@contextmanager
def uninitialised() -> Iterator[None]:
    """Build a network without drawing its random weights, which takes longer than loading the real ones."""
    with _NoInit():
        yield


def fill(network: nn.Module, weights: dict[str, Tensor], name: str) -> None:
    """Give every parameter its pretrained value. Spare weights, such as a classifier's, are ignored."""
    try:
        missing = network.load_state_dict(weights, strict=False, assign=True).missing_keys
    except RuntimeError as error:
        raise VidcapError(f"These weights are not those of {name}: {str(error).splitlines()[1].strip()}") from error
    if missing:
        raise VidcapError(f"These weights are not those of {name}: they lack {some(missing)}.")
