"""A run's name: its recipe, and the settings in which it departs from that recipe."""

import io
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from typing import Any

from mlflow import MlflowClient

from vidcap.errors import VidcapError
from vidcap.recipes.job import Job
from vidcap.recipes.loading import BUILT_IN, load_recipe
from vidcap.settings.schema import to_plain
from vidcap.tracking.records import as_params, finished_runs

_SHOWN, _VALUE_WIDTH = 3, 24
_GROUPS = ("features", "generators")  # of entries that a user names
_NO_SETTINGS = ("name", "recipe", "published", "data", "code")


def run_name(client: MlflowClient, experiment: str, run_id: str, job: Job) -> str:
    """A recipe file is compared with the experiment's first run of it, so edits to the file show too."""
    recipe, ours = job.recipe.name, as_params(to_plain(job.recipe))
    if recipe in BUILT_IN:
        base = as_params(_built_in(job))
    else:
        earlier = (each.data.params for each in finished_runs(client, experiment))
        base = next((params for params in earlier if params.get("recipe") == recipe), ours)
    listed = [f"from {job.start_from}"] * (job.start_from is not None) + changes(base, ours)
    more = [f"{len(listed) - _SHOWN} more"] if len(listed) > _SHOWN else []
    return f"{', '.join([recipe, *listed[:_SHOWN], *more])} ({run_id[:4]})"


def changes(base: Mapping[str, str], params: Mapping[str, str]) -> list[str]:
    """A feature or generator that was added or removed counts as one change."""
    found = []
    for key in filter(is_setting, {**params, **base}):
        group, _, rest = key.partition(".")
        entry = rest.partition(".")[0]
        had, has = (any(each.startswith(f"{group}.{entry}.") for each in side) for side in (base, params))
        if group in _GROUPS and had != has:
            found.append(f"{'with' if has else 'no'} {entry}")
        elif key in base and key in params and base[key] != params[key]:
            value = params[key] if len(params[key]) <= _VALUE_WIDTH else "..." + params[key][-_VALUE_WIDTH:]
            found.append(f"{rest if group in _GROUPS else key}={value}")
    return list(dict.fromkeys(found))


def is_setting(key: str) -> bool:
    """A revision is recorded whether or not it was set."""
    return key.partition(".")[0] not in _NO_SETTINGS and not key.endswith(".revision")


def _built_in(job: Job) -> Any:
    """The recipe as it would run on this job's data with no --set."""
    features = job.recipe.features.items()
    arrays = {name: next(iter(each.sources().values())) for name, each in features if not each.NEEDS_VIDEO}
    with suppress(VidcapError), redirect_stderr(io.StringIO()):  # the user was told of any fallback at the start
        return to_plain(load_recipe(job.recipe.name, (), arrays, job.demo or bool(job.videos)))
    return to_plain(load_recipe(job.recipe.name))
