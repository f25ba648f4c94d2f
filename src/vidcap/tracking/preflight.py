"""Open a run and try what `register` will need of MLflow, so that a refusal comes before any work."""

from pathlib import Path

from vidcap.errors import VidcapError
from vidcap.recipes.job import Job
from vidcap.tracking.registry import registry
from vidcap.tracking.runs import open_run

LAUNCH_FILE = "launch.txt"


def begin_run(job: Job, workspace: Path, launch: str) -> tuple[str, str]:
    """Returns the ids of the experiment and the run."""
    experiment, run_id = open_run(workspace, job.experiment, launch)
    with registry(workspace, job.model_name) as models:
        models.create()
        models.versions()
        root = models.client.get_run(run_id).info.artifact_uri
        try:
            models.client.log_text(run_id, launch, LAUNCH_FILE)
        except Exception as error:  # each kind of artifact store has errors of its own
            raise VidcapError(
                f"MLflow cannot store files in {root}: {error}\nCheck that location, and your credentials for it."
            ) from error
    return experiment, run_id
