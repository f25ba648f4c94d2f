"""What a sweep is told: the settings that it may change, and how much work it may do."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from vidcap.errors import VidcapError
from vidcap.recipes.job import Job
from vidcap.recipes.loading import parse_yaml, with_settings
from vidcap.recipes.recipe import Recipe
from vidcap.settings.schema import Count, Range, flatten, to_plain

Settings = dict[str, Any]  # by the keys that `--set` takes

_SEARCHED = ("words", "generators", "training", "evaluator", "pool")
_FORMS = "Give a list of values, or a range such as {low: 0.001, high: 0.01, log: true} or {low: 1, high: 9, step: 2}."


@dataclass(frozen=True, kw_only=True)
class Search:
    space: str  # JSON: by setting, a list of values, or the low, high, log and step of a range
    trials: Count
    folds: Count = 1  # with 1, a fifth of the training clips is held out
    seeds: Annotated[int, Range(2)] = 3  # with which the leaders are trained again
    parallel: Count = 4  # the trials of a round, which learn only from earlier rounds

    @property
    def dimensions(self) -> dict[str, Any]:
        return dict(json.loads(self.space))

    @property
    def rounds(self) -> list[range]:
        return [range(at, min(at + self.parallel, self.trials)) for at in range(0, self.trials, self.parallel)]


def make_search(job: Job, space: Path, **amounts: int) -> Search:
    """Each value and each end of a range is tried on the job's recipe, so that a mistake comes before any work."""
    if job.start_from is not None:
        raise VidcapError(
            "A sweep judges its trials on training clips, which the model of --start-from has learnt already. "
            "Leave out --start-from."
        )
    if not space.is_file():
        raise VidcapError(f"The space {space} does not exist. It is a YAML file such as: training.rate: [0.001, 0.003]")
    given = parse_yaml(space.read_bytes(), str(space))
    if not isinstance(given, dict) or not given:
        raise VidcapError(f"{space} must map settings, as --set names them, to their values. {_FORMS}")
    try:
        dimensions = {str(key): _dimension(job.recipe, str(key), values) for key, values in given.items()}
    except VidcapError as error:
        raise VidcapError(f"In {space}: {error}") from error
    return Search(space=json.dumps(dimensions, sort_keys=True), **amounts)


def _dimension(recipe: Recipe, key: str, given: Any) -> Any:
    if key.partition(".")[0] not in _SEARCHED:
        raise VidcapError(
            f"'{key}' cannot be searched, since trials share their features, their clips and their seed. "
            f"A key must begin with one of: {', '.join(_SEARCHED)}."
        )
    if isinstance(given, list) and given:
        return [_as_read(recipe, key, value) for value in given]
    if not isinstance(given, dict) or not {"low", "high"} <= given.keys() <= {"low", "high", "log", "step"}:
        raise VidcapError(f"'{key}' has {given!r}. {_FORMS}")
    low, high = (_as_read(recipe, key, given[end]) for end in ("low", "high"))
    if {type(low), type(high)} not in ({int}, {float}) or low > high:
        raise VidcapError(f"The range of '{key}' must go from a number up to another, not from {low!r} to {high!r}.")
    log, step = given.get("log", False), given.get("step")
    if not isinstance(log, bool) or (log and (low <= 0 or step is not None)):
        raise VidcapError(f"'{key}' takes log: true or false. With true, it needs a low above 0, and no step.")
    if step is not None and (type(step) not in (int, type(low)) or not 0 < step < math.inf):
        raise VidcapError(f"The step of '{key}' must be above 0, and whole if the setting is, not {step!r}.")
    return {"low": low, "high": high, "log": log, "step": step}


def _as_read(recipe: Recipe, key: str, value: Any) -> Any:
    """The value as the recipe takes it, so that 1e-3, which YAML reads as text, and 0 are numbers of the right type."""
    changed = with_settings(recipe, {key: value})
    if changed.networks != recipe.networks:
        raise VidcapError(
            f"'{key}' adds or removes a generator, and the recipe has: {', '.join(recipe.generators)}. "
            "To search which of them propose captions, use pool.generators."
        )
    return flatten(to_plain(changed)).get(key, value)


def describe(settings: Settings) -> str:
    """For people, so numbers are rounded."""
    shown = {key: f"{value:.3g}" if isinstance(value, float) else json.dumps(value) for key, value in settings.items()}
    return ", ".join(f"{key}={value}" for key, value in shown.items())
