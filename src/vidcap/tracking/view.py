"""The table that `vidcap ui` opens on: the best run first, with its scores, its verdict and the settings that differ.

MLflow keeps a shared view as a tag of the experiment, in the form that its own Share button writes.
"""

import json
from collections import Counter
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from vidcap.tracking.naming import is_setting
from vidcap.tracking.records import PIPELINES, finished_runs

_KEY = "vidcap"
_SETTINGS_SHOWN = 6
_RANKED_BY = "metrics.`val_CIDEr`"  # choices are made on validation
_NAME, _CREATED = "attributes.`Run Name`", "runDateAndNestInfo"
# In the order of a metric, MLflow would list each network's child run among the pipelines' runs.
_SEARCH = {"searchFilter": PIPELINES, "orderByKey": _RANKED_BY, "orderByAsc": False}


def runs_page(client: MlflowClient, experiment: str) -> str:
    """The page's address on the server. Who may not write to the experiment gets the same order, but no columns."""
    page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
    try:
        client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_KEY}", json.dumps(_view(client, experiment)))
    except MlflowException:
        return f"{page}&{urlencode(_SEARCH | {'orderByAsc': 'false'})}"
    return f"{page}&viewStateShareKey={_KEY}"


def _view(client: MlflowClient, experiment: str) -> dict[str, object]:
    runs = [run.data.params for run in finished_runs(client, experiment, newest_first=True)]
    columns = [_RANKED_BY, "metrics.`test_CIDEr`", "tags.`verdict`", "tags.`version`"]
    widths = dict.fromkeys(columns, 115)
    columns += [f"params.`{key}`" for key in differing(runs)]
    return {
        **_SEARCH,
        "selectedColumns": columns,
        "columnOrder": [_NAME, _CREATED, *columns],  # only these get their widths
        "columnWidths": {_NAME: 380, _CREATED: 150} | dict.fromkeys(columns, 160) | widths,
    }


def differing(runs: list[dict[str, str]]) -> list[str]:
    """The data and recipe if they differ, and then the most varied settings."""
    values = Counter(key for key, _ in {item for params in runs for item in params.items()})
    varied = [key for key, count in sorted(values.items(), key=lambda pair: (-pair[1], pair[0])) if count > 1]
    context = [key for key in ("data.name", "data.fingerprint", "recipe") if key in varied]
    return context + list(filter(is_setting, varied))[:_SETTINGS_SHOWN]
