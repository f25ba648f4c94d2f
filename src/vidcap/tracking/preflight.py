"""Open a run and try what `register` will need of MLflow, so that a refusal comes before any work."""

from pathlib import Path
from typing import TYPE_CHECKING

from vidcap.errors import VidcapError
from vidcap.recipes.job import Job
from vidcap.tracking.naming import run_name
from vidcap.tracking.registry import registry
from vidcap.tracking.runs import open_run
from vidcap.tracking.store import connected

if TYPE_CHECKING:
    from mlflow import MlflowClient

LAUNCH_FILE = "launch.txt"


def begin_run(job: Job, workspace: Path, launch: str) -> tuple[str, str]:
    """Returns the ids of the experiment and the run."""
    experiment, run_id = open_run(workspace, job.experiment, launch)
    with registry(workspace, job.model_name) as models:
        models.create()
        models.versions()
        _store_a_file(models.client, run_id, launch)
        models.client.update_run(run_id, name=run_name(models.client, experiment, run_id, job))
    return experiment, run_id


def try_store(workspace: Path, experiment: str, launch: str) -> None:
    """Make a run with a file, and delete it again."""
    _, run_id = open_run(workspace, experiment, launch)
    with connected(workspace) as client:
        try:
            _store_a_file(client, run_id, launch)
        finally:
            client.set_terminated(run_id)
            client.delete_run(run_id)


def _store_a_file(client: "MlflowClient", run_id: str, launch: str) -> None:
    root = client.get_run(run_id).info.artifact_uri
    try:
        client.log_text(run_id, launch, LAUNCH_FILE)
    except Exception as error:  # each kind of artifact store has errors of its own
        advice = "Check that location, and your credentials for it."
        if root.startswith("s3://"):
            advice += (
                " On a cluster, the steps that write there get no S3 keys: start MLflow with --artifacts-destination "
                "in place of --default-artifact-root, and use a new experiment."
            )
        raise VidcapError(f"MLflow cannot store files in {root}: {error}\n{advice}") from error
