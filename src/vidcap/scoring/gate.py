"""Judge a challenger's captions against the champion's on the same clips."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from vidcap.scoring.meteor import Meteor
from vidcap.scoring.per_clip import References
from vidcap.scoring.significance import Estimate, bootstrap, p_value
from vidcap.settings.sections import Gate

_FINE_ENOUGH = 0.03  # half the width of the CIDEr interval

Outcome = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    verdict: Outcome
    reasons: tuple[str, ...]
    against: int | None = None  # the champion's version
    clips: int = 0
    differences: dict[str, Estimate] = field(default_factory=dict)

    def noting(self, notes: Sequence[str], against: int | None) -> "Verdict":
        return replace(self, reasons=(*self.reasons, *notes), against=against)


def judge(
    challenger: Sequence[str],
    champion: Sequence[str],
    references: Sequence[Sequence[str]],
    settings: Gate,
    groups: np.ndarray | None = None,
) -> Verdict:
    """The first of the verdict's reasons is the one that decided it. `groups` are from `independent_groups`."""
    clips = len(references)
    truth = References.of_captions(references)
    ours, theirs = truth.score_captions(challenger), truth.score_captions(champion)
    differences = bootstrap(ours, theirs, settings.resamples, groups)
    cider = differences["CIDEr"]
    if clips < Gate.MIN_CLIPS:
        reason = f"The validation set is too small to tell: {clips} clips, and a verdict needs {Gate.MIN_CLIPS}."
        return Verdict("inconclusive", (reason,), clips=clips, differences=differences)

    allowed = 1 - settings.confidence
    gains = ours.cider - theirs.cider if groups is None else np.bincount(groups, ours.cider - theirs.cider)
    p_gain, p_loss = p_value(gains, settings.resamples), p_value(-gains, settings.resamples)
    if p_gain <= allowed:  # METEOR matters only in this case, and its JVM takes seconds to start
        with Meteor() as meteor:
            ours, theirs = (truth.score_captions(captions, meteor) for captions in (challenger, champion))
        differences = bootstrap(ours, theirs, settings.resamples, groups)
    losses = [
        f"{name} clearly falls, by {-each.value:.3f}."
        for name, each in differences.items()
        if name != "CIDEr" and each.below_zero >= settings.loss_confidence
    ]
    change = (
        f"CIDEr changes by {cider.value:+.3f} on {clips:,} clips (95% interval {cider.low:+.3f} to {cider.high:+.3f})."
    )
    chance = f"An equal model gains this much by chance {_share(p_gain)} of the time; promotion allows {allowed:.0%}."

    outcome: Outcome
    if p_loss <= allowed:
        outcome, reasons = "worse", [change, *losses]
    elif losses:
        outcome, reasons = "inconclusive" if p_gain <= allowed else "worse", [*losses, change]
    elif p_gain <= allowed:
        outcome, reasons = "better", [change, chance]
    elif list(challenger) == list(champion):
        outcome, reasons = "inconclusive", ["The two give the same caption for every clip."]
    else:
        outcome, reasons = "inconclusive", [change, chance] if cider.value > 0 else [change]
        if (margin := (cider.high - cider.low) / 2) > _FINE_ENOUGH:
            reasons.append(
                f"The validation set is too small to tell differences within ±{margin:.2f}. "
                f"±{_FINE_ENOUGH} would take about {clips * (margin / _FINE_ENOUGH) ** 2:,.0f} clips."
            )
    return Verdict(outcome, tuple(reasons), clips=clips, differences=differences)


def judge_first(
    captions: Sequence[str],
    sentence: str,
    references: Sequence[Sequence[str]],
    settings: Gate,
    groups: np.ndarray | None = None,
) -> Verdict:
    """With no champion, a model faces the same test against saying one sentence for every clip."""
    verdict = judge(captions, [sentence] * len(captions), references, settings, groups)
    return verdict.noting([f'There was no champion, so the comparison is with always saying "{sentence}".'], None)


def _share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.01 else "under 1%"
