"""Write parameters, metrics, curves and tables to runs. Doing so twice leaves the same run."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from vidcap.settings.schema import flatten
from vidcap.tracking.runs import keyed_run

PIPELINES = "tags.`vidcap.kind` = 'pipeline'"  # a filter of runs

Point = tuple[str, float | None, int]  # a metric's name, its value if it has one, and the step


class RunWriter:
    def __init__(self, client: MlflowClient, experiment: str, run_id: str, started: int) -> None:
        self.client, self.experiment, self.run_id, self.started = client, experiment, run_id, started

    def write(self, settings: dict[str, Any], points: Iterable[Point], tags: Mapping[str, str]) -> None:
        params = [Param(key, value) for key, value in as_params(settings).items()]
        # The launch's time, not the clock's, so that MLflow sees a retry's points as the same ones.
        metrics = [Metric(name, value, self.started, step) for name, value, step in points if value is not None]
        self.client.log_batch(self.run_id, metrics, params, [RunTag(key, value) for key, value in tags.items()])

    def child(self, name: str) -> "RunWriter":
        tags = {"mlflow.parentRunId": self.run_id, "mlflow.runName": name, "vidcap.kind": "model"}
        child = keyed_run(self.client, self.experiment, f"{self.run_id}/{name}", tags, self.started)
        return RunWriter(self.client, self.experiment, child, self.started)

    def datasets(self, name: str, source: str, splits: Mapping[str, tuple[str, int]]) -> None:
        """Lineage: each split's fingerprint and size."""
        inputs, place = [], json.dumps({"uri": source})
        for split, (content, size) in splits.items():
            dataset = Dataset(f"{name} {split}", content[:32], "local", place, profile=json.dumps({"num_rows": size}))
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", split)]))
        self.client.log_inputs(self.run_id, inputs)

    def table(self, name: str, columns: list[str], rows: list[list[Any]]) -> None:
        """Log a table. MLflow's `log_table` would append the rows again on a retry."""
        self.client.log_text(self.run_id, json.dumps({"columns": columns, "data": rows}), name)
        self.client.set_tag(self.run_id, "mlflow.loggedArtifacts", json.dumps([{"path": name, "type": "table"}]))


def finished_runs(client: MlflowClient, experiment: str, newest_first: bool = False) -> list[Run]:
    """Up to a thousand of an experiment's pipeline runs."""
    wanted = f"{PIPELINES} AND attributes.status = 'FINISHED'"
    return client.search_runs([experiment], wanted, order_by=[f"start_time {'DESC' if newest_first else 'ASC'}"])


def as_params(settings: dict[str, Any]) -> dict[str, str]:
    return {key: _text(value) for key, value in flatten(settings).items()}


def _text(value: Any) -> str:
    return ("+".join(map(str, value)) if isinstance(value, list) else str(value))[:6000]
