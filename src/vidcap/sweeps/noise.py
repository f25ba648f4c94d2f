"""Whether the winner's lead is larger than what a change of seed does."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

WINNER, RUNNER_UP, RECIPE = "winner", "runner_up", "recipe"
_NAMES = {RUNNER_UP: "the runner-up", RECIPE: "the recipe's own settings"}
_CONFIDENCE = 0.95


class Lead(TypedDict):
    lead: float  # the winner's mean score less the rival's
    noise: float  # the lead that seeds alone would pass once in twenty times
    larger_than_noise: bool


def leads(scores: Mapping[str, Sequence[float]]) -> dict[str, Lead]:
    """By rival, a one-sided t-test with pooled variance. No score may be of the seed that chose the winner."""
    from scipy.stats import t

    found: dict[str, Lead] = {}
    for rival in (name for name in scores if name != WINNER and WINNER in scores):
        both = np.array([scores[WINNER], scores[rival]])
        seeds, lead = both.shape[1], float(both[0].mean() - both[1].mean())
        noise = float(t.ppf(_CONFIDENCE, 2 * seeds - 2) * np.sqrt(both.var(axis=1, ddof=1).sum() / seeds))
        found[rival] = Lead(lead=lead, noise=noise, larger_than_noise=lead > noise)
    return found


def sentences(found: Mapping[str, Lead]) -> list[str]:
    return [
        f"With new seeds, the winner's lead over {_NAMES[rival]} is {each['lead']:+.3f} CIDEr, which is "
        f"{'larger' if each['larger_than_noise'] else 'not larger'} than the noise between seeds ({each['noise']:.3f})."
        for rival, each in found.items()
    ]
