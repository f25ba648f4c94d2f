"""A split's clips and captions as batches of tensors."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from vidcap import hardware
from vidcap.models.cuda_graphs import Batch, rounded_up
from vidcap.models.data import Split
from vidcap.models.inputs import Inputs, select
from vidcap.models.vocabulary import END


class Examples:
    def __init__(self, inputs: Inputs, split: Split) -> None:
        self.sentences, self.tensors = split.sentences, inputs.tensors(split.clips)

    def batch(self, indices: np.ndarray, device: torch.device) -> Batch:
        """The clips' features on `device`, and their `_words` and `_numbers` (no feature's names) on the host."""
        numbers, words = self.sentences.clips[indices], self.sentences.padded(indices)
        features = select(self.tensors, numbers, device)
        return features | {"_words": torch.from_numpy(words), "_numbers": torch.from_numpy(numbers)}

    def padded(self, indices: np.ndarray) -> Batch:
        """A batch on the host, padded to one of a few shapes."""
        batch = self.batch(indices, torch.device("cpu"))
        length = batch["_words"].shape[1]
        return batch | {"_words": F.pad(batch["_words"], (0, rounded_up(length) - length), value=END)}

    def batches(self, size: int) -> list[np.ndarray]:
        """All examples, shuffled the same way each time."""
        return np.array_split(
            np.random.default_rng(0).permutation(len(self.sentences)), -(-len(self.sentences) // size)
        )


def prepare(model: nn.Module, inputs: Inputs, train: Split, val: Split) -> tuple[Examples, Examples]:
    """Fit the normalisation of the model's inputs, and move the model to the device."""
    examples = Examples(inputs, train), Examples(inputs, val)
    inputs.fit(examples[0].tensors)
    model.to(hardware.device())
    return examples
