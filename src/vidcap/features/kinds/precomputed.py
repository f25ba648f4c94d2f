"""Arrays that a user brings, keyed by clip id."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from vidcap.features.arrays import PrecomputedArrays
from vidcap.features.assets import Assets
from vidcap.features.backbones.weights import find_weights
from vidcap.features.extractor import EmbedText, Extractor, Feature


@dataclass(frozen=True, kw_only=True)
class Precomputed(Feature):
    kind: str = "precomputed"
    path: str
    backbone: str | None = None  # the network that gave the arrays, for its text encoder
    weights: str | None = None
    revision: str | None = None

    NEEDS_VIDEO = False
    SOURCES = ("path", "weights", "revision")

    def arrays(self) -> Mapping[str, np.ndarray]:
        return PrecomputedArrays(Path(self.path))

    def find_assets(self, state: Path, precision: str) -> Assets | None:
        return find_weights(self.backbone, self.weights, state, self.revision) if self.backbone else None

    def text_embedder(self, own: Extractor[Self]) -> EmbedText | None:
        from vidcap.features.backbones.loading import load_backbone

        return load_backbone(self.backbone, own.assets, own.precision).text_embedder() if self.backbone else None
