"""How much a score, or a difference between two systems on the same clips, owes to the choice of clips."""

from dataclasses import dataclass

import numpy as np

from vidcap.scoring.per_clip import ClipScores

_BLOCK = 250  # resamples at a time, which bounds memory


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # the 95% interval
    high: float
    above_zero: float  # the shares of resamples on each side; ties count for neither
    below_zero: float


def bootstrap(system: ClipScores, other: ClipScores | None = None, resamples: int = 2000) -> dict[str, Estimate]:
    """Each metric of `system`, or its lead over `other` with both resampled in step. Seeded, so it repeats."""
    clips = len(system.cider)
    random = np.random.default_rng(0)

    def measure(weights: np.ndarray | None) -> dict[str, np.ndarray]:
        rival = other.totals(weights) if other else {}
        return {metric: value - rival.get(metric, 0) for metric, value in system.totals(weights).items()}

    blocks = [
        measure(random.multinomial(clips, np.full(clips, 1 / clips), min(_BLOCK, resamples - done)).astype(float))
        for done in range(0, resamples, _BLOCK)
    ]
    estimates = {}
    for metric, value in measure(None).items():
        draws = np.concatenate([block[metric] for block in blocks])
        low, high = np.quantile(draws, [0.025, 0.975])
        estimates[metric] = Estimate(*map(float, (value, low, high, np.mean(draws > 0), np.mean(draws < 0))))
    return estimates


def p_value(gains: np.ndarray, resamples: int = 2000) -> float:
    """How often two equal systems would show a mean gain this large, by a paired permutation test. It is seeded.

    Unlike a bootstrap's, its error rate holds for any number of clips, and when a few clips give most of the score.
    """
    random, at_least = np.random.default_rng(0), 0
    for done in range(0, resamples, _BLOCK):
        swapped = random.random((min(_BLOCK, resamples - done), len(gains))) < 0.5
        at_least += int((swapped @ gains <= 1e-9).sum())  # swapping these clips' captions does not lower the gain
    return (at_least + 1) / (resamples + 1)
