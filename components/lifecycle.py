"""The first and the last step, which open the MLflow run and settle it."""

# KFP takes the names of several outputs only from a NamedTuple(...) call in the signature.
# mypy: disable-error-code="valid-type"

from typing import NamedTuple

from kfp import dsl

from vidcap.components.declaring import component


@component
def begin(launch: str, job: str, shards: int, mlflow_url: str, mlflow_run: dsl.Output[dsl.Markdown]) -> NamedTuple(
    "Loops", [("indices", list[int]), ("features", list[str]), ("generators", list[str])]
):
    """Link to the MLflow run, and list what the pipeline's loops run over."""
    from pathlib import Path

    from vidcap.components.launch import step, unpack
    from vidcap.errors import VidcapError
    from vidcap.tracking.preflight import begin_run

    with step(launch, "begin") as layout:
        if shards < 1:
            raise VidcapError(f"The parameter 'shards' must be at least 1, not {shards}.")
        checked = unpack(job)
        experiment_id, run_id = begin_run(checked, layout.workspace, launch)
        url = f"{mlflow_url.rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}"
        Path(mlflow_run.path).write_text(f"[MLflow run {run_id}]({url})\n")
        mlflow_run.metadata.update(run_id=run_id, url=url)
    return list(range(int(shards))), list(checked.recipe.features), list(checked.recipe.generators)


@component
def finish(launch: str, job: str, keep_outputs: bool) -> None:
    """Mark the MLflow run failed, with the reason, unless every stage ended well."""
    from vidcap.components.launch import clear, failure, layout_of, unpack

    layout = layout_of(launch)
    if reason := failure(layout):
        from vidcap.tracking.runs import end_run

        print(reason)
        end_run(layout.workspace, unpack(job).experiment, launch, "FAILED", reason)
    elif not keep_outputs:
        clear(layout)
