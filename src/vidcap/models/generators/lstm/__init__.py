"""The paper's generator: an LSTM that learns its language from the training captions."""

from dataclasses import dataclass
from pathlib import Path

from vidcap.models.data import TrainingJob, TrainingLog
from vidcap.models.generators.base import Generator, Proposer
from vidcap.models.vocabulary import Vocabulary
from vidcap.settings.schema import Count

WEIGHTS, TUNED = "weights.safetensors", "tuned.safetensors"  # after likelihood training; after self-critical training
SPELLING = "spelling.json"


@dataclass(frozen=True, kw_only=True)
class Lstm(Generator):
    kind: str = "lstm"
    init: tuple[str, ...] = ()
    persist: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    depth: Count = 1
    width: Count = 512
    self_critical: bool = False

    INPUTS, TEXT_INPUTS = ("init", "persist"), ("match",)

    def goes_on_from(self, parent: object) -> bool:
        return self == parent

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog:
        from vidcap.models.generators.lstm.fitting import fit

        return fit(self, job, folder)

    def load(self, folder: Path, vocabulary: Vocabulary, max_words: int) -> Proposer:
        from vidcap.models.generators.lstm.proposer import LstmProposer

        return LstmProposer(self, folder, vocabulary, max_words)

    def describe(self) -> str:
        inputs = [f"{role} {'+'.join(names)}" for role in self.INPUTS if (names := getattr(self, role))]
        return ", ".join([*inputs, f"depth {self.depth}"])
