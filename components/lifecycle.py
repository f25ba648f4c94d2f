"""The steps around the stages, which settle the job, open the MLflow run and close it."""

# KFP takes the names of several outputs only from a NamedTuple(...) call in the signature.
# mypy: disable-error-code="valid-type"

from typing import NamedTuple

from kfp import dsl

from vidcap.components.declaring import component


@component
def begin(
    launch: str,
    job: str,
    videos: str,
    captions: list[str],
    recipe: str,
    seed: int,
    name: str,
    shards: int,
    remote: str,
) -> NamedTuple("Loops", [("indices", list[int]), ("features", list[str]), ("generators", list[str])]):
    """Make the job from the run's parameters, and list what the pipeline's loops run over."""
    from dataclasses import replace

    from vidcap.components.form import fill, reachable
    from vidcap.components.launch import job_file, pack, step
    from vidcap.errors import VidcapError
    from vidcap.storage import replacing

    with step(launch, "begin") as layout:
        if shards < 1:
            raise VidcapError(f"The parameter 'shards' must be at least 1, not {shards}.")
        filled = fill(job, videos, captions, recipe, seed, name)
        if not job.strip():
            filled = replace(filled, remote=remote)
        if videos or captions:
            reachable(filled, str(layout.workspace))
        with replacing(job_file(layout)) as draft:
            draft.write_text(pack(filled))
    return list(range(int(shards))), list(filled.recipe.features), list(filled.recipe.generators)


@component
def track(launch: str, mlflow_url: str, mlflow_run: dsl.Output[dsl.Markdown]) -> None:
    """Open the MLflow run and link to it. Unlike `begin`, this step is always followed by the exit handler."""
    from pathlib import Path

    from vidcap.components.launch import job_file, step, unpack
    from vidcap.tracking.preflight import begin_run

    with step(launch, "track") as layout:
        experiment_id, run_id = begin_run(unpack(job_file(layout).read_text()), layout.workspace, launch)
        url = f"{mlflow_url.rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}"
        Path(mlflow_run.path).write_text(f"[MLflow run {run_id}]({url})\n")
        mlflow_run.metadata.update(run_id=run_id, url=url)


@component
def finish(launch: str, keep_outputs: bool) -> None:
    """Clear a successful run's folder, or mark the MLflow run as failed or killed."""
    from vidcap.components.ending import settle
    from vidcap.components.launch import layout_of, pod
    from vidcap.components.supervisor import FINAL

    with pod():
        reason = settle(layout_of(launch), launch, keep_outputs)
    if reason:  # KFP's Retry repeats an exit handler only if it has failed
        print(reason)
        raise SystemExit(FINAL)
