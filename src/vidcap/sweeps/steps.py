"""A sweep's steps, which come between `extract` and `corpus`. Those of one round, and the repeats, are independent."""

from dataclasses import dataclass, replace
from typing import Any, TypedDict

from vidcap.errors import TransientError, VidcapError, shown
from vidcap.features.table import FeatureTable
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.recipes.loading import with_settings
from vidcap.settings.schema import from_plain, to_plain
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CAPTIONS, HASHES, ITEM, SPANS, File
from vidcap.stages.plan import Plan
from vidcap.storage import publishing
from vidcap.sweeps import noise
from vidcap.sweeps.folds import Fold, judged_in, make_folds
from vidcap.sweeps.space import Search, Settings, describe
from vidcap.tracking.store import Unreachable
from vidcap.tracking.sweeps import sweep_writer

_REPEATED = (noise.WINNER, noise.RUNNER_UP, noise.RECIPE)


class Trial(TypedDict):
    settings: Settings
    score: float | None  # CIDEr on the held-out training clips
    error: str | None


class Outcome(TypedDict):
    trials: list[Trial]
    best: Trial
    clips: int  # that each trial was judged on
    repeats: dict[str, list[float]]  # the scores with new seeds, of the winner and its rivals
    leads: dict[str, noise.Lead]  # by rival


@dataclass(frozen=True, kw_only=True)
class _Sweep:
    job: Job  # as it was given; the plan holds the winner's in the end
    search: Search
    folds: tuple[Fold, ...]
    launch: str
    started: int


_SWEEP = File[Any]("sweep", "sweep.json")
_TRIAL, _REPEAT = File[Trial]("sweep", f"trials/{ITEM}.json"), File[Trial]("sweep", f"repeats/{ITEM}.json")
OUTCOME = File[Outcome]("sweep", "outcome.json")


def begin(layout: Layout, search: Search) -> None:
    plan, hashes, spans = Plan.read(layout), HASHES.read(layout), SPANS.read(layout)
    failed = {clip for name in plan.extractors for clip in FeatureTable(layout.output("extract", name)).failed}
    videos = {
        name: spans[name]["video"] if name in spans else hashes[name]
        for name, clip in CAPTIONS.read(layout)["clips"].items()
        if clip["split"] == "train" and name not in failed
    }
    folds = make_folds(videos, search.folds, plan.job.recipe.validate.split_seed)
    sweep = _Sweep(job=plan.job, search=search, folds=tuple(folds), launch=plan.launch, started=plan.started)
    with publishing(layout.output("sweep"), "sweep") as draft:
        _SWEEP.write(draft, to_plain(sweep))
    say(f"Each trial is judged on {_judged(sweep):,} of the {len(videos):,} training clips.")


def run_trial(layout: Layout, number: int) -> None:
    """The trials of all earlier rounds must have ended."""
    from vidcap.sweeps.sampling import settings_of

    sweep = _read(layout)
    settings = settings_of(
        number, sweep.search, sweep.job.recipe.seed, lambda at: _TRIAL.read(layout, str(at))["score"]
    )
    trial = _attempt(layout, sweep, f"Trial {number + 1} of {sweep.search.trials}", settings)
    _TRIAL.write(layout.output("sweep"), trial, str(number))
    try:
        _record(layout, sweep, {number: trial})
    except Unreachable as error:
        say(f"{error}\nGoing on: the trial is recorded when the search ends.")


def repeat_count(search: Search) -> int:
    return len(_REPEATED) * search.seeds


def run_repeat(layout: Layout, index: int) -> None:
    """Train the winner or a rival with a new seed. The search's own would flatter the winner, which it chose."""
    sweep = _read(layout)
    at, offset = divmod(index, sweep.search.seeds)
    if (settings := _leaders(_trials(layout, sweep)).get(_REPEATED[at])) is not None:
        label = f"Repeat {index + 1} of {repeat_count(sweep.search)} ({_REPEATED[at].replace('_', '-')})"
        trial = _attempt(layout, sweep, label, settings | {"seed": (sweep.job.recipe.seed + 1 + offset) % 2**31})
        _REPEAT.write(layout.output("sweep"), trial, str(index))


def conclude(layout: Layout) -> Settings:
    """Write and record the outcome. Returns the winner's settings."""
    sweep = _read(layout)
    trials, seeds, repeats = _trials(layout, sweep), sweep.search.seeds, {}
    leaders = _leaders(trials)
    for name in leaders:
        each = [_REPEAT.read(layout, str(_REPEATED.index(name) * seeds + offset)) for offset in range(seeds)]
        if len(scores := [trial["score"] for trial in each if trial["score"] is not None]) == seeds:
            repeats[name] = scores
    best = next(trial for trial in trials if trial["settings"] == leaders[noise.WINNER])
    outcome = Outcome(trials=trials, best=best, clips=_judged(sweep), repeats=repeats, leads=noise.leads(repeats))
    OUTCOME.write(layout.output("sweep"), outcome)
    _record(layout, sweep, dict(enumerate(trials)), outcome)
    say(f"The winner, {describe(best['settings'])}, now trains on all training clips.")
    return best["settings"]


def winning_job(job: Job, settings: Settings) -> Job:
    return replace(job, recipe=with_settings(job.recipe, settings))


def given_job(layout: Layout) -> Job:
    return _read(layout).job


def summary(outcome: Outcome) -> list[str]:
    return noise.sentences(outcome["leads"]) or ["Training failed with a new seed, so the noise is not known."]


def _read(layout: Layout) -> _Sweep:
    return from_plain(_Sweep, _SWEEP.read(layout))


def _judged(sweep: _Sweep) -> int:
    return sum(len(judged_in(fold)) for fold in sweep.folds)


def _trials(layout: Layout, sweep: _Sweep) -> list[Trial]:
    return [_TRIAL.read(layout, str(number)) for number in range(sweep.search.trials)]


def _attempt(layout: Layout, sweep: _Sweep, label: str, settings: Settings) -> Trial:
    """Settings that cannot be trained fail their trial, and not the sweep. A failure is not kept for later sweeps."""
    from vidcap.sweeps.fitting import score

    say(f"{label}: {describe(settings)}")
    try:
        found = score(layout, with_settings(sweep.job.recipe, settings), list(sweep.folds))
    except TransientError:
        raise
    except VidcapError as error:
        say(f"{label} failed: {error}")
        return Trial(settings=settings, score=None, error=shown(str(error)))
    say(f"{label} scored CIDEr {found:.3f}.")
    return Trial(settings=settings, score=found, error=None)


def _leaders(trials: list[Trial]) -> dict[str, Settings]:
    """The settings of the winner and its rivals. Of equal scores, the earlier trial wins."""
    scored = (trial for trial in trials if trial["score"] is not None)
    if not (ranked := [trial["settings"] for trial in sorted(scored, key=lambda trial: -(trial["score"] or 0))]):
        raise VidcapError(f"Every trial failed. The first said: {trials[0]['error']}")
    others = [settings for settings in ranked if settings != ranked[0]]
    return {noise.WINNER: ranked[0], **({noise.RUNNER_UP: others[0]} if others else {}), noise.RECIPE: {}}


def _record(layout: Layout, sweep: _Sweep, trials: dict[int, Trial], outcome: Outcome | None = None) -> None:
    with sweep_writer(layout.workspace, sweep.job.experiment, sweep.launch, sweep.started) as writer:
        for number, trial in trials.items():
            writer.trial(number + 1, describe(trial["settings"]), **trial)
        if outcome:
            search = to_plain(sweep.search) | {"space": sweep.search.dimensions}
            writer.outcome({"search": search, **outcome}, describe(outcome["best"]["settings"]), summary(outcome))
