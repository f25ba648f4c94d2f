"""The stages as components. `launch` is the pipeline run's id, which names its folder on the volume."""

from kfp import dsl

from vidcap.components.declaring import component


@component
def fetch(launch: str) -> str:
    """Copy the job's S3 data to the volume, and return the job with the paths of the copies."""
    from vidcap.components.launch import job_file, pack, step, unpack
    from vidcap.stages.fetch import fetch_job
    from vidcap.stages.push import check_remote

    with step(launch, "fetch") as layout:
        job = unpack(job_file(layout).read_text())
        check_remote(job.remote, layout.state)  # here, since this step has the store's keys
        return pack(fetch_job(job, layout.state))


@component
def plan(launch: str, job: str) -> None:
    """Download and check the weights, and write down the job for the later stages."""
    from vidcap.components.launch import step, unpack
    from vidcap.stages.wiring import start

    with step(launch, "plan") as layout:
        start(unpack(job), layout, launch)


@component
def validate(launch: str, counts: dsl.Output[dsl.Metrics]) -> None:
    """Check the captions and decode every video."""
    from vidcap.components.artifacts import show_counts
    from vidcap.components.launch import run

    show_counts(run(launch, "validate"), counts)


@component
def codebooks(launch: str) -> None:
    """Fit the codebooks of trajectory features, if the recipe has any."""
    from vidcap.components.launch import run

    run(launch, "codebooks")


@component
def shard(launch: str, index: int, count: int) -> None:
    """Fill the per-clip cache with all features of one share of the clips."""
    from vidcap.components.launch import step
    from vidcap.stages.wiring import extract_shard

    with step(launch, f"shard-{int(index)}") as layout:
        extract_shard(layout, int(index), int(count))  # KFP carries every number as a float


@component
def extract(launch: str, name: str, feature: dsl.Output[dsl.Dataset]) -> None:
    """Gather one feature from the per-clip cache."""
    from vidcap.components.artifacts import show_folder
    from vidcap.components.launch import run

    show_folder(run(launch, "extract", name), feature)


@component
def push(launch: str) -> None:
    """Push the features to the DVC remote."""
    from vidcap.components.launch import run

    run(launch, "push")


@component
def corpus(launch: str) -> None:
    """Prepare what all models train on."""
    from vidcap.components.launch import run

    run(launch, "corpus")


@component
def generator(launch: str, name: str, model: dsl.Output[dsl.Model]) -> None:
    """Train one generator, or resume its training."""
    from vidcap.components.artifacts import show_folder
    from vidcap.components.launch import run

    show_folder(run(launch, "generator", name), model)


@component
def evaluator(launch: str, model: dsl.Output[dsl.Model]) -> None:
    """Train the evaluator, or resume its training."""
    from vidcap.components.artifacts import show_folder
    from vidcap.components.launch import run

    show_folder(run(launch, "evaluator"), model)


@component
def ensemble(launch: str, scores: dsl.Output[dsl.Metrics]) -> None:
    """Caption the validation and test clips, and score each generator and the ensemble."""
    from vidcap.components.artifacts import show_scores
    from vidcap.components.launch import run

    show_scores(run(launch, "ensemble"), scores)


@component
def register(launch: str) -> None:
    """Record the run in MLflow and register the packaged model."""
    from vidcap.components.launch import run

    run(launch, "register")


@component
def promote(launch: str, model: dsl.Output[dsl.Model], report: dsl.Output[dsl.HTML]) -> None:
    """Make the model the champion if it passes the gate."""
    from vidcap.components.artifacts import show_verdict
    from vidcap.components.launch import run

    show_verdict(run(launch, "promote"), model, report)
