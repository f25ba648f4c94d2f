"""One MLflow run for each pipeline run, found again by its launch key, so that a retry makes no second one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from vidcap.errors import VidcapError, shown
from vidcap.storage import digest
from vidcap.tracking.store import artifact_location, connected

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FAILURE_TAG = "vidcap.failure"


def experiment_id(client: "MlflowClient", workspace: Path, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        with suppress(MlflowException):  # another run made it first
            return str(client.create_experiment(name, artifact_location(workspace)))
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise VidcapError(f"The MLflow experiment '{name}' is deleted or cannot be made. Name another: --experiment.")
    return str(experiment.experiment_id)


def keyed_run(
    client: "MlflowClient", experiment: str, key: str, tags: dict[str, str], started: int | None = None
) -> str:
    """The run with this key, which is made if there is none."""
    key = digest(key)[:32]
    found = client.search_runs([experiment], f"tags.`vidcap.key` = '{key}'", max_results=1)
    return str((found[0] if found else client.create_run(experiment, started, tags | {"vidcap.key": key})).info.run_id)


def open_run(workspace: Path, experiment: str, launch: str) -> tuple[str, str]:
    """The ids of the experiment and of this launch's run."""
    with connected(workspace, create=True) as client:
        workspace.mkdir(parents=True, exist_ok=True)
        with FileLock(workspace / ".mlflow.lock"):
            found = experiment_id(client, workspace, experiment)
            return found, keyed_run(client, found, launch, {"vidcap.launch": launch, "vidcap.kind": "pipeline"})


def end_run(workspace: Path, experiment: str, launch: str, status: str, reason: str = "") -> None:
    _, run_id = open_run(workspace, experiment, launch)
    with connected(workspace) as client:
        if status == "KILLED" and client.get_run(run_id).info.status != "RUNNING":
            return
        if reason:
            client.set_tag(run_id, _FAILURE_TAG, shown(reason)[:4000])
        client.set_terminated(run_id, status)


def reopen_run(workspace: Path, experiment: str, launch: str) -> None:
    """Undo `end_run`, for a pipeline run that goes on after all."""
    _, run_id = open_run(workspace, experiment, launch)
    with connected(workspace) as client, FileLock(workspace / ".mlflow.lock"):  # several steps may restart at once
        client.update_run(run_id, "RUNNING")
        if _FAILURE_TAG in client.get_run(run_id).data.tags:
            client.delete_tag(run_id, _FAILURE_TAG)


@contextmanager
def run_artifact(workspace: Path, run_id: str, name: str) -> Iterator[Path]:
    """A temporary copy of one of a run's files or folders."""
    with connected(workspace) as client, tempfile.TemporaryDirectory() as folder:
        from mlflow.exceptions import MlflowException

        client.get_run(run_id)
        try:
            path = Path(client.download_artifacts(run_id, name, folder))
        except (MlflowException, OSError) as error:
            raise VidcapError(f"Run {run_id} has no {name} that can be read: {error}") from error
        yield path
