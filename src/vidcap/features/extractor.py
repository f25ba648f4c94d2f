"""The interface of a kind of feature. A kind needs only its name, its settings and `extract`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from vidcap.data import video
from vidcap.data.video import Clip
from vidcap.errors import ClipError
from vidcap.features.assets import Assets, CodebookStore
from vidcap.hardware import backbone_type
from vidcap.settings.schema import Kind, to_plain
from vidcap.storage import digest

Outcome = list[np.ndarray] | ClipError  # a clip's (rows, size) float32 array for each extractor of a pass
EmbedText = Callable[[Sequence[str]], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Feature(Kind):
    """A feature's settings, with the work that they describe. Import torch only inside the methods that use it."""

    kind: str = "frames"

    VERSION: ClassVar[int] = 1  # raise it when the values change, or stale cached features are used
    NEEDS_VIDEO: ClassVar[bool] = True  # if not, `arrays` gives its values
    ONE_ROW: ClassVar[bool] = False
    SOURCES: ClassVar[tuple[str, ...]] = ()  # the settings that say where its files come from

    @classmethod
    def extract(cls, extractors: Sequence["Extractor[Self]"], clips: list[Clip]) -> Iterator[Outcome]:
        """The outcome of each clip, in order. There is one extractor, unless `joins` admits more."""
        raise NotImplementedError

    def arrays(self) -> Mapping[str, np.ndarray]:
        """Each clip's rows by its id, for a feature that needs no video."""
        raise NotImplementedError

    def identity(self, precision: str) -> list[Any]:
        """All that decides its values, apart from the clip, the decoder and its assets."""
        return [to_plain(self.portable())]

    def joins(self, own: "Extractor[Self]", group: Sequence["Extractor[Self]"]) -> bool:
        """Whether one pass over a clip can give this feature along with these others of its kind."""
        return False

    def find_assets(self, state: Path, precision: str) -> Assets | None:
        """Download and check the files that it needs. This runs before any other work."""
        return None

    def model_files(self, assets: Assets) -> dict[str, Path]:
        """The files among its assets that a registered model must hold."""
        return {path.name: path for path in assets.folder.glob("*.safetensors")}

    def fitting_key(self, clips: Iterable[str], decoder: str) -> str | None:
        """The key of the codebooks that it learns from these clips, given by hash. None if it learns nothing."""
        return None

    def fit(self, others: Iterable["Feature"], clips: Mapping[str, Clip], decoder: str, store: CodebookStore) -> None:
        """Add its codebooks to the store, with those of any of the others that the same pass can fit."""

    def warm_up(self, own: "Extractor[Self]") -> None:
        """Load its networks and compile its kernels now, and not on first use."""

    def text_embedder(self, own: "Extractor[Self]") -> EmbedText | None:
        """The encoder that puts sentences into the space of its rows, if it has one."""
        return None

    def sources(self) -> dict[str, str]:
        return {name: value for name in self.SOURCES if (value := getattr(self, name))}

    def portable(self) -> Self:
        """The settings without their sources, for which the hashes of the files stand."""
        blank: dict[str, Any] = {name: getattr(type(self), name, "") for name in self.SOURCES}
        return replace(self, **blank)


F = TypeVar("F", bound=Feature, covariant=True)


@dataclass(frozen=True)
class Extractor(Generic[F]):
    """A feature with all else that decides its values."""

    settings: F
    assets: Assets | None
    decoder: str = "pyav"
    precision: str = "auto"

    @cached_property
    def key(self) -> str:
        common = [self.settings.VERSION, video.VERSION, self.decoder, self.assets and self.assets.hash]
        return digest([*common, *self.settings.identity(backbone_type(self.precision))])


Extractors = Mapping[str, Extractor[Feature]]  # by the features' names
