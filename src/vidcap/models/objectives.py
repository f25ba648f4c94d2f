"""What each model is trained to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap import hardware
from vidcap.models.cross_entropy import cross_entropy
from vidcap.models.cuda_graphs import Batch, rounded_up
from vidcap.models.evaluator import Evaluator
from vidcap.models.generator import Generator
from vidcap.models.inputs import Clips, Inputs, select
from vidcap.models.training import Padded, Task
from vidcap.models.vocabulary import END, Sentences
from vidcap.models.word_match import WordMatch
from vidcap.recipes.settings import Training


@dataclass(frozen=True)
class Split:
    clips: Clips
    sentences: Sentences


class Examples:
    def __init__(self, inputs: Inputs, split: Split) -> None:
        self.sentences, self.tensors = split.sentences, inputs.tensors(split.clips)

    def batch(self, indices: np.ndarray, device: torch.device) -> Batch:
        """The clips' features on `device`, and their `_words` and `_numbers` (no feature's names) on the host."""
        numbers, words = self.sentences.clips[indices], self.sentences.padded(indices)
        features = select(self.tensors, numbers, device)
        return features | {"_words": torch.from_numpy(words), "_numbers": torch.from_numpy(numbers)}

    def padded(self, indices: np.ndarray) -> Batch:
        """All on the host, and in one of few shapes."""
        batch = self.batch(indices, torch.device("cpu"))
        length = batch["_words"].shape[1]
        return batch | {"_words": F.pad(batch["_words"], (0, rounded_up(length) - length), value=END)}

    def batches(self, size: int) -> list[np.ndarray]:
        """All examples, shuffled the same way each time."""
        return np.array_split(
            np.random.default_rng(0).permutation(len(self.sentences)), -(-len(self.sentences) // size)
        )


def _prepare(model: Generator | Evaluator, train: Split, val: Split) -> tuple[Examples, Examples]:
    examples = Examples(model.inputs, train), Examples(model.inputs, val)
    model.inputs.fit(examples[0].tensors)
    model.to(hardware.device())
    return examples


def generator_task(
    label: str, model: Generator, settings: Training, train: Split, val: Split, lexicons: Sequence[np.ndarray] = ()
) -> Task:
    """Cross-entropy on each next word. Validation gives the perplexity. `lexicons` go with the features to match."""
    training, validation = _prepare(model, train, val)
    for name, matcher, vectors in zip(model.design.match, model.matchers, lexicons, strict=True):
        assert isinstance(matcher, WordMatch)
        matcher.fit(torch.from_numpy(vectors), training.tensors[name])
        matcher.to(hardware.device())
    size = hardware.BatchSize(settings.batch)

    def predict(model: Generator, examples: Examples, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        batch = examples.batch(indices, hardware.device())
        logits, answers, _ = model(model.context(batch), batch["_words"].numpy())
        return logits, answers

    def validate(model: Any) -> dict[str, float]:
        def total(batch: int) -> float:
            parts = validation.batches(batch)
            return float(sum(F.cross_entropy(*predict(model, validation, part), reduction="sum") for part in parts))

        mean = size.run(total) / (len(val.sentences.tokens) + len(val.sentences))
        return {"val_loss": mean, "val_perplexity": math.exp(min(mean, 700))}

    def training_loss(indices: np.ndarray) -> Tensor:
        return cross_entropy(*predict(model, training, indices), smoothing=settings.label_smoothing)

    def padded_loss(batch: Batch) -> Tensor:
        return cross_entropy(*model.padded(model.context(batch), batch["_words"]), smoothing=settings.label_smoothing)

    return Task(label, len(train.sentences), training_loss, validate, Padded(training.padded, padded_loss))


def evaluator_task(label: str, model: Evaluator, train: Split, val: Split) -> Task:
    """Tell a clip's own caption from those of other clips."""
    training, validation = _prepare(model, train, val)

    device = hardware.device()

    def losses(model: Evaluator, batch: Batch) -> Tensor:
        return model.losses(batch, batch["_words"].to(device), batch["_numbers"].to(device))

    def validate(model: Any) -> dict[str, float]:
        parts = validation.batches(model.design.training.batch)
        return {"val_loss": torch.cat([losses(model, validation.batch(part, device)) for part in parts]).mean().item()}

    def loss(batch: Batch) -> Tensor:
        return losses(model, batch).mean()

    padded = Padded(training.padded, loss)
    return Task(label, len(train.sentences), lambda indices: loss(training.batch(indices, device)), validate, padded)
