"""Optuna's choice of each trial's settings. They follow from the seed and the scores of earlier rounds alone.

The study is never stored. Each call plays it again from its start, so a kill, or the order in which pods end, changes
nothing, and pods need no database.
"""

from collections.abc import Callable
from typing import Any

import optuna

from vidcap.sweeps.space import Search, Settings

_RANDOM_TRIALS = 8  # before the sampler begins to learn from their scores
# Draws for settings that no trial has had. TPE may keep to its favourites, and a small space runs out of new ones.
_TPE_DRAWS, _RANDOM_DRAWS = 5, 100


def settings_of(number: int, search: Search, seed: int, score_of: Callable[[int], float | None]) -> Settings:
    """`score_of` gives the score of a trial of an earlier round, or None if it failed."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    samplers = [tpe] * _TPE_DRAWS + [optuna.samplers.RandomSampler(seed + 1)] * _RANDOM_DRAWS
    study, tried = optuna.create_study(direction="maximize"), list[Settings]()
    for numbers in search.rounds:
        trials = [_ask(study, samplers, search, tried) for _ in numbers]
        if number in numbers:
            break
        for each, trial in zip(numbers, trials, strict=True):
            # A failed trial counts as the worst, so that the sampler moves away from its settings.
            study.tell(trial, score_of(each) or 0.0)
    return tried[number]


def _ask(study: optuna.Study, samplers: list[Any], search: Search, tried: list[Settings]) -> optuna.Trial:
    """A trial, whose settings are added to `tried`."""
    for draws, sampler in enumerate(samplers, 1):
        study.sampler = sampler
        trial = study.ask()
        settings = {key: _suggest(trial, key, values) for key, values in search.dimensions.items()}
        if settings not in tried or draws == len(samplers):
            break
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # which the sampler ignores
    tried.append(settings)
    return trial


def _suggest(trial: optuna.Trial, key: str, values: Any) -> Any:
    if isinstance(values, list):  # by index, since Optuna's own choices cannot be lists or mappings
        return values[trial.suggest_categorical(key, range(len(values)))]
    if isinstance(values["low"], int):
        return trial.suggest_int(key, **values | {"step": values["step"] or 1})
    # Rounded, so that people can read and type it. Three digits would be too few for some steps and narrow ranges.
    value = trial.suggest_float(key, **values)
    wide = not values["step"] and values["high"] > 2 * values["low"]
    return min(max(float(f"{value:.{3 if wide else 10}g}"), values["low"]), values["high"])
