"""Judge a challenger's captions against the champion's on the same clips."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from vidcap.recipes.settings import Gate
from vidcap.scoring.meteor import Meteor
from vidcap.scoring.per_clip import References
from vidcap.scoring.significance import Estimate, bootstrap

MIN_CLIPS = 10  # with fewer, resampling calls a few lucky clips certain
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
    challenger: Sequence[str], champion: Sequence[str], references: Sequence[Sequence[str]], settings: Gate
) -> Verdict:
    clips = len(references)
    truth = References.of_captions(references)

    def compare(meteor: Meteor | None) -> dict[str, Estimate]:
        scores = [truth.score_captions(captions, meteor) for captions in (challenger, champion)]
        return bootstrap(scores[0], scores[1], settings.resamples)

    differences = compare(None)
    cider = differences["CIDEr"]
    if clips < MIN_CLIPS:
        reason = f"The validation set is too small to tell: {clips} clips, and a verdict needs {MIN_CLIPS}."
        return Verdict("inconclusive", (reason,), clips=clips, differences=differences)
    gained = cider.above_zero >= settings.confidence
    if gained:  # only now could METEOR change the verdict, and its JVM takes seconds to start
        with Meteor() as meteor:
            differences = compare(meteor)

    reasons = [
        f"CIDEr changes by {cider.value:+.3f} on {clips:,} clips (95% interval {cider.low:+.3f} to {cider.high:+.3f}). "
        f"It is higher in {cider.above_zero:.0%} of resamples; promotion needs {settings.confidence:.0%}."
    ]
    losses = {name: each for name, each in differences.items() if each.below_zero >= settings.loss_confidence}
    reasons += [f"{name} clearly falls, by {-each.value:.3f}." for name, each in losses.items() if name != "CIDEr"]
    outcome: Outcome
    if gained:
        outcome = "inconclusive" if losses else "better"
    elif losses or cider.below_zero >= settings.confidence:
        outcome = "worse"
    else:
        outcome, margin = "inconclusive", (cider.high - cider.low) / 2
        if list(challenger) == list(champion):
            reasons.append("The two give the same caption for every clip.")
        elif margin > _FINE_ENOUGH:
            reasons.append(
                f"The validation set is too small to tell differences within ±{margin:.2f}. "
                f"±{_FINE_ENOUGH} would take about {clips * (margin / _FINE_ENOUGH) ** 2:,.0f} clips."
            )
    return Verdict(outcome, tuple(reasons), clips=clips, differences=differences)


def judge_first(captions: Sequence[str], sentence: str, references: Sequence[Sequence[str]]) -> Verdict:
    """With no champion, a model has only to beat saying one sentence for every clip."""
    clips = len(references)
    if clips < 2:
        return Verdict("inconclusive", ("CIDEr is undefined on one validation clip. Add more.",), clips=clips)
    truth = References.of_captions(references)
    model, baseline = truth.score_captions(captions), truth.score_captions([sentence] * clips)
    ours, theirs = model.cider.mean(), baseline.cider.mean()
    reason = f'There was no champion. CIDEr is {ours:.3f}, against {theirs:.3f} for always saying "{sentence}".'
    outcome: Outcome = "better" if ours > theirs else "worse" if ours < theirs else "inconclusive"
    return Verdict(outcome, (reason,), clips=clips, differences=bootstrap(model, baseline))
