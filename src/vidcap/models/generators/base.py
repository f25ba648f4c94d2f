"""The interface of a kind of generator: settings that can be fitted, and then loaded as a proposer of captions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from vidcap.models.data import Clips, TrainingJob, TrainingLog
from vidcap.models.vocabulary import Vocabulary
from vidcap.settings.schema import Kind
from vidcap.settings.sections import Pool


@dataclass(frozen=True)
class Proposal:
    """What one generator offers for one clip."""

    best: str
    weights: Counter[str]  # its candidates for the pool, each with its number of votes


class Proposer(Protocol):
    @property
    def categories(self) -> Sequence[str]:
        """The categories that it knows."""

    def propose(self, clips: Clips, pool: Pool, seed: int) -> list[Proposal]:
        """One proposal for each clip, which must not depend on the other clips."""


@dataclass(frozen=True, kw_only=True)
class Generator(Kind):
    """A generator's settings, with the work that they describe. Import torch only inside the methods that use it."""

    kind: str = "lstm"

    INPUTS: ClassVar[tuple[str, ...]] = ()  # the settings that list features to read
    TEXT_INPUTS: ClassVar[tuple[str, ...]] = ()  # the settings that list features whose text encoders it uses too

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog:
        """Train, and write to the folder all that `load` needs. Nothing there may be a pickle."""
        raise NotImplementedError

    def load(self, folder: Path, vocabulary: Vocabulary, max_words: int) -> Proposer:
        raise NotImplementedError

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
