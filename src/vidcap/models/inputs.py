"""Clips' features as a model reads them: resampled to a fixed number of rows, normalised, and disturbed in training."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from vidcap.models.data import Clips, Shapes
from vidcap.settings.sections import CATEGORY, Training


@lru_cache(maxsize=1024)
def _overlaps(have: int, want: int) -> np.ndarray:
    """(want, have) weights that average each new span of time over the old spans within it, keeping the mean."""
    new, old = np.linspace(0, 1, want + 1)[:, None], np.linspace(0, 1, have + 1)
    return (want * (np.minimum(new[1:], old[1:]) - np.maximum(new[:-1], old[:-1])).clip(min=0)).astype(np.float32)


def resampled(arrays: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """(clips, rows, size)"""
    result = np.empty((len(arrays), rows, arrays[0].shape[1]), np.float32)
    for index, array in enumerate(arrays):
        result[index] = array if len(array) == rows else _overlaps(len(array), rows) @ array
    return result


class _Normalise(nn.Module):
    """Centre each dimension, but scale all alike: a histogram's rarest bins must not become its loudest."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows.flatten(0, 1), dim=0, correction=0)
        spread = variance.mean().sqrt()
        self.mean, self.scale = mean, torch.where(spread > 0, 1 / spread, 1.0)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) * self.scale


class Inputs(nn.Module):
    def __init__(self, shapes: Shapes, categories: Sequence[str], training: Training) -> None:
        super().__init__()
        self.shapes, self.categories, self._settings = shapes, list(categories), training
        self.normalise = nn.ModuleList(_Normalise(size) for _, size in shapes.values())

    def size(self, names: Sequence[str]) -> int:
        return sum(len(self.categories) if name == CATEGORY else self.shapes[name][1] for name in names)

    def tensors(self, clips: Clips) -> dict[str, Tensor]:
        """What `forward` takes, on the CPU. An unknown category is all zeros."""
        tensors = {
            name: torch.from_numpy(resampled(clips.features[name], rows)) for name, (rows, _) in self.shapes.items()
        }
        numbers = {category: number for number, category in enumerate(self.categories)}
        return tensors | {CATEGORY: torch.tensor([numbers.get(category or "", -1) for category in clips.categories])}

    def fit(self, tensors: Mapping[str, Tensor]) -> None:
        for name, normalise in zip(self.shapes, self.normalise, strict=True):
            assert isinstance(normalise, _Normalise)
            normalise.fit(tensors[name])

    def forward(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each feature's (clips, size) mean over its rows."""
        settings, means = self._settings, {}
        for name, normalise in zip(self.shapes, self.normalise, strict=True):
            rows = tensors[name]
            if self.training and settings.frame_jitter:
                shares = (settings.frame_jitter * torch.randn_like(rows[..., :1])).softmax(dim=1)
                means[name] = normalise((shares * rows).sum(dim=1))
            else:
                means[name] = normalise(rows.mean(dim=1))
            if self.training and settings.feature_noise:
                means[name] += settings.feature_noise * torch.randn_like(means[name])
        category = tensors[CATEGORY]
        if self.training:  # a new video has no category, so the model must do well without
            category = category.masked_fill(torch.rand_like(category.float()) < settings.category_dropout, -1)
        means[CATEGORY] = (category[:, None] == torch.arange(len(self.categories), device=category.device)).float()
        return means


def joined(means: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    return torch.cat([means[name] for name in names], dim=1)


def select(tensors: Mapping[str, Tensor], indices: np.ndarray, device: torch.device) -> dict[str, Tensor]:
    chosen = torch.from_numpy(indices)
    return {name: tensor.index_select(0, chosen).to(device, non_blocking=True) for name, tensor in tensors.items()}


def direction(rows: Tensor) -> Tensor:
    """(..., rows, size) -> (..., size): the unit vector along the mean of the rows' unit vectors."""
    return nn.functional.normalize(nn.functional.normalize(rows, dim=-1).mean(dim=-2), dim=-1)


def directions(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.stack([direction(torch.tensor(array)) for array in arrays])
