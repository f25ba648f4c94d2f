"""How much a score, or a difference between two systems on the same clips, owes to the choice of clips."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vidcap.scoring.per_clip import ClipScores
from vidcap.settings.sections import Gate

_BLOCK = 250  # resamples at a time, which bounds memory


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # the 95% interval
    high: float
    above_zero: float  # the shares of resamples on each side; ties count for neither
    below_zero: float


def independent_groups(spans: Sequence[Mapping[str, Any] | None]) -> np.ndarray:
    """Number the clips so that those which may be alike share a number. A span has a "video" and a "start".

    Spans of one video are one piece of evidence, not many. Where that leaves too few for a verdict, the longest runs
    of spans are halved in time, as in a block bootstrap.
    """
    by_video = defaultdict(list)
    for at in sorted(range(len(spans)), key=lambda at: (spans[at] or {}).get("start", 0)):
        by_video[(spans[at] or {}).get("video", at)].append(at)
    runs = list(by_video.values())
    while len(runs) < min(Gate.MIN_CLIPS, len(spans)):
        runs.remove(longest := max(runs, key=len))
        runs += [longest[: len(longest) // 2], longest[len(longest) // 2 :]]
    groups = np.zeros(len(spans), int)
    for number, run in enumerate(runs):
        groups[run] = number
    return groups


def bootstrap(
    system: ClipScores, other: ClipScores | None = None, resamples: int = 2000, groups: np.ndarray | None = None
) -> dict[str, Estimate]:
    """Each metric of `system`, or its lead over `other` with both resampled in step. Seeded, so it repeats.

    The clips of one of the `groups` are drawn together.
    """
    groups = np.arange(len(system.cider)) if groups is None else groups
    count, random = groups.max() + 1, np.random.default_rng(0)

    def measure(weights: np.ndarray | None) -> dict[str, np.ndarray]:
        rival = other.totals(weights) if other else {}
        return {metric: value - rival.get(metric, 0) for metric, value in system.totals(weights).items()}

    sizes = (min(_BLOCK, resamples - done) for done in range(0, resamples, _BLOCK))
    blocks = [measure(random.multinomial(count, np.full(count, 1 / count), size)[:, groups] * 1.0) for size in sizes]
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
