"""What generators and the evaluator are given, to learn from and to caption."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from vidcap.features.extractor import Extractors
from vidcap.models.vocabulary import Sentences, Vocabulary
from vidcap.settings.sections import CATEGORY, Training

Shapes = dict[str, tuple[int, int]]  # feature -> (rows, size)


@dataclass(frozen=True)
class Clips:
    """Features as extracted. Any clip may lack a category."""

    features: Mapping[str, Sequence[np.ndarray]]
    categories: Sequence[str | None]

    def __len__(self) -> int:
        return len(self.categories)

    def __getitem__(self, part: slice) -> "Clips":
        return Clips({name: arrays[part] for name, arrays in self.features.items()}, self.categories[part])

    def shapes(self, names: Sequence[str], max_rows: int) -> Shapes:
        arrays = {name: self.features[name] for name in names if name != CATEGORY}
        return {name: (min(max_rows, max(map(len, each))), each[0].shape[1]) for name, each in arrays.items()}

    def known_categories(self) -> list[str]:
        return sorted(set(filter(None, self.categories)))


@dataclass(frozen=True)
class Split:
    clips: Clips
    sentences: Sentences  # the captions, as the vocabulary's numbers
    captions: Sequence[Sequence[str]] = ()  # each clip's, as written


@dataclass(frozen=True)
class Start:
    """The network that a warm start goes on from."""

    folder: Path  # what `fit` wrote for the parent
    new: np.ndarray  # the indices of the training clips that it has not learnt
    words: int  # how many it knew; they are the first of the vocabulary

    def among(self, clips: np.ndarray) -> np.ndarray:
        """The indices of the new examples, given each example's clip."""
        return np.flatnonzero(np.isin(clips, self.new))


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    name: str
    train: Split
    val: Split
    vocabulary: Vocabulary
    fingerprint: str  # of the three above, and of the parent
    extractors: Extractors  # of the features that it reads
    settings: Training
    seed: int
    precision: str
    state: Path  # for checkpoints and caches; no engine clears it
    start: Start | None = None


class TrainingLog(TypedDict):
    curves: dict[str, list[float]]  # by metric, a value for each epoch
    results: dict[str, float]  # such as "best_epoch"; a "perplexity" is shown beside the scores
