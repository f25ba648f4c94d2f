"""The interface of a kind of generator: settings that can be fitted, and then loaded as a proposer of captions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from vidcap.features.extractor import Extractors
from vidcap.models.data import Clips, TrainingJob, TrainingLog
from vidcap.models.vocabulary import Vocabulary
from vidcap.settings.schema import Kind
from vidcap.settings.sections import Pool


@dataclass(frozen=True)
class Proposal:
    """What one generator offers for one clip."""

    best: str
    weights: Counter[str]  # its candidates for the pool, each with its number of votes
    likelihood: float | None = None  # the geometric mean of the chances of the best one's tokens, if it is known


class Proposer(Protocol):
    @property
    def categories(self) -> Sequence[str]:
        """The categories that it knows."""

    def propose(self, clips: Clips, pool: Pool, seed: int) -> list[Proposal]:
        """One proposal for each clip, which must not depend on the other clips."""


@runtime_checkable
class Judge(Protocol):
    """A proposer that knows its language well enough to tell which of others' captions are garbled."""

    def log_likelihoods(self, clip: Clips, captions: Sequence[str]) -> np.ndarray:
        """The log-likelihood of each caption of one clip, divided by its number of tokens."""


@dataclass(frozen=True, kw_only=True)
class Generator(Kind):
    """A generator's settings, with the work that they describe. Import torch only inside the methods that use it."""

    kind: str = "lstm"

    INPUTS: ClassVar[tuple[str, ...]] = ()  # the settings that list features to read
    TEXT_INPUTS: ClassVar[tuple[str, ...]] = ()  # the settings that list features whose text encoders it uses too
    FEATURE_KIND: ClassVar[str | None] = None  # the only kind that it can read, if it cannot read all
    KNOWS_LANGUAGE: ClassVar[bool] = False  # before training, so that it needs few captions

    def check(self, extractors: Extractors, state: Path) -> None:
        """Refuse features that it cannot work with. This runs before any other work."""

    def goes_on_from(self, parent: object) -> bool:
        """Whether the files that a generator with these settings wrote can be loaded, or be `job.start` in `fit`."""
        return False

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog:
        """Train, and write to the folder all that `load` needs. Nothing there may be a pickle."""
        raise NotImplementedError

    def load(self, folder: Path, vocabulary: Vocabulary, max_words: int) -> Proposer:
        raise NotImplementedError

    def load_with(self, extractors: Extractors, folder: Path, vocabulary: Vocabulary, max_words: int) -> Proposer:
        """A kind that needs its features' networks to caption has this in place of `load`."""
        return self.load(folder, vocabulary, max_words)

    def untuned(self, extractors: Extractors) -> Proposer | None:
        """The generator as it is before any training, if it can caption then."""
        return None

    def describe(self) -> str:
        """A few words for a table."""
        return f"{self.kind} on {'+'.join(self.inputs)}"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._listed(self.INPUTS + self.TEXT_INPUTS)

    @property
    def text_inputs(self) -> tuple[str, ...]:
        return self._listed(self.TEXT_INPUTS)

    def _listed(self, settings: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for setting in settings for name in getattr(self, setting)))
