"""How far to trust a caption: the chance that it is as good as the median validation caption, if its clip is familiar.

The chance is a logistic function of the evidence, which is the score that the caption was picked by. Models agree with
themselves just as readily on video that is unlike any that they saw, so such a clip's chance is scaled down.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from vidcap.ensemble.memory import Features
from vidcap.models.inputs import directions
from vidcap.models.training.checkpoint import load_groups, save_groups

_AXES, _TRAINING_CLIPS = 16, 1000  # the principal axes that describe a feature, and the most clips to find them on
_UNFAMILIAR, _EDGE = 1.5, 0.15  # in standard deviations: the novelty that halves a confidence, and how sharply
# For the standardised evidence and the intercept. A few validation clips move the weights only a little from these.
_PRIOR, _PRIOR_STRENGTH = np.array([0.8, 0.0]), np.array([4.0, 0.5])


def is_good(ciders: np.ndarray, validation: np.ndarray) -> np.ndarray:
    """The event whose chance a confidence is."""
    return np.asarray((ciders >= np.median(validation)) & (ciders > 0))


@dataclass(frozen=True)
class Confidence:
    """The defaults serve a model that an earlier release made. They rank its captions, but are not calibrated."""

    weights: Sequence[float] = (1.0, 0.0)  # of the evidence, and the intercept
    subspaces: dict[str, Tensor] = field(default_factory=dict)  # by feature, the training clips' mean, then their axes
    usual: dict[str, Sequence[float]] = field(default_factory=dict)  # by feature, the mean and spread of `_distances`

    @classmethod
    def fit(cls, train: Features, val: Features, evidence: Sequence[float], ciders: np.ndarray) -> "Confidence":
        subspaces, usual = {}, {}
        for name, arrays in train.items():
            sample = arrays[:: -(-len(arrays) // _TRAINING_CLIPS)]
            subspaces[name] = _subspace(directions(sample).double())
            seen, unseen = (_distances(subspaces[name], each) for each in (sample, val[name]))
            usual[name] = float(unseen.mean()), max(float(unseen.std()), float(seen.std()), 0.05)
        fitted = cls(_logistic(np.array(evidence), is_good(ciders, ciders)), subspaces, dict(usual))
        # Features agree in part, so the mean of their standard scores spreads less than each of them does.
        spread = max(float(fitted._novelty(val).std()), len(usual) ** -0.5)
        return replace(fitted, usual={name: (mean, each * spread) for name, (mean, each) in usual.items()})

    def of(self, clip: Features, evidence: float) -> float:
        chance = expit(np.dot(self.weights, [evidence, 1]))
        familiar = expit((_UNFAMILIAR - self._novelty(clip)[0]) / _EDGE) if self.subspaces else 1
        return round(float(chance * familiar), 3)

    def _novelty(self, clips: Features) -> np.ndarray:
        scores = [
            (_distances(self.subspaces[name], clips[name]) - mean) / spread
            for name, (mean, spread) in self.usual.items()
        ]
        return np.asarray(np.mean(scores, axis=0))

    def save(self, path: Path) -> None:
        save_groups(path, {"subspaces": self.subspaces}, {"weights": self.weights, "usual": self.usual})

    @classmethod
    def load(cls, path: Path) -> "Confidence":
        groups, note = load_groups(path)
        return cls(note["weights"], groups["subspaces"], note["usual"])


def _subspace(points: Tensor) -> Tensor:
    mean = points.mean(dim=0, keepdim=True)
    axes = torch.linalg.svd(points - mean, full_matrices=False).Vh[: min(_AXES, min(points.shape) // 4)]
    return torch.cat([mean, axes]).float()


def _distances(subspace: Tensor, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The logarithm of each clip's squared distance from the subspace."""
    offsets, axes = directions(arrays).double() - subspace[0], subspace[1:].double()
    return np.asarray((offsets - offsets @ axes.T @ axes).square().sum(dim=1).clamp(min=1e-6).log())


def _logistic(evidence: np.ndarray, good: np.ndarray) -> list[float]:
    """Ridge regression towards the prior, by Newton's method. Better evidence never lowers the result."""
    mean, spread = evidence.mean(), max(evidence.std(), 0.05)
    inputs, weights = np.column_stack([(evidence - mean) / spread, np.ones(len(good))]), _PRIOR.copy()
    for _ in range(25):
        chances = expit(inputs @ weights)
        gradient = inputs.T @ (chances - good) + _PRIOR_STRENGTH * (weights - _PRIOR)
        weights -= np.linalg.solve(inputs.T * chances * (1 - chances) @ inputs + np.diag(_PRIOR_STRENGTH), gradient)
    slope = max(weights[0], 0.1) / spread
    return [float(slope), float(weights[1] - slope * mean)]
