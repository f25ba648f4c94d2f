"""The evaluator, which scores how well a sentence fits a clip."""

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from vidcap.models.data import TrainingJob, TrainingLog
from vidcap.settings.schema import Count, Weight
from vidcap.settings.sections import Training

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    inputs: tuple[str, ...]
    word_size: Count = 100
    widths: tuple[Count, ...] = (2, 3, 4, 5)
    maps: Count = 100
    negatives: Count = 50
    scale: Weight = 3.0
    training: Training = Training(dropout=0.0)

    def goes_on_from(self, parent: object) -> bool:
        shape = attrgetter("inputs", "word_size", "widths", "maps")
        return shape(self) == shape(parent)

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog:
        from vidcap.models.evaluator.fitting import fit

        return fit(self, job, folder)
