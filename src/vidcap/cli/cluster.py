"""`vidcap compile` and `vidcap submit`: the pipeline on Kubernetes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.cli.options import emit, job_options, json_option
from vidcap.cli.output import Output, overwrite_option
from vidcap.errors import VidcapError, shown
from vidcap.progress import say

if TYPE_CHECKING:
    from vidcap.pipelines.client import Client
    from vidcap.pipelines.cluster import Cluster
    from vidcap.pipelines.submission import Launch
    from vidcap.recipes.job import Job


def server_options(required: bool) -> Callable[[Any], Any]:
    host = click.option("--host", required=required, help="The URL of Kubeflow Pipelines.")
    namespace = click.option("--namespace", help="Your profile's namespace, on a multi-user cluster.")
    token = click.option(
        "--token", envvar="KFP_TOKEN", show_envvar=True, help="A bearer token, on a multi-user cluster."
    )
    return lambda command: host(namespace(token(command)))


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--image", help="The image of every step, in place of the one in the cluster settings."),
        click.option("--cluster", "settings", type=click.Path(path_type=Path), help="An overlay's cluster.yaml."),
    ):
        command = option(command)
    return command


shards_option = click.option("--shards", type=click.IntRange(1), help="How many pods work on the clips side by side.")


def load_settings(settings: Path | None, **changes: Any) -> "Cluster":
    from vidcap.pipelines.cluster import load_cluster

    return load_cluster(settings, **{key: value for key, value in changes.items() if value is not None})


@click.command("compile")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The YAML file to write.")
@overwrite_option
@cluster_options
@shards_option
@job_options
@json_option
def compile_command(
    out: Path,
    overwrite: bool,
    settings: Path | None,
    image: str | None,
    shards: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write the pipeline as YAML for Kubeflow Pipelines.

    The data and recipe become the default of its `job` parameter. Give data as s3:// URLs or paths on the volume.
    """
    from vidcap.pipelines.jobs import make_cluster_job
    from vidcap.pipelines.training import compile_pipeline

    output = Output(out, "compile", overwrite)
    no_data = not any(options[key] for key in ("demo", "videos", "captions", "features"))
    if no_data:
        say("No data was named, so a run is the demo unless its form names some.")
    cluster = load_settings(settings, image=image, shards=shards)
    job = make_cluster_job(cluster, **options | {"demo": options["demo"] or no_data})
    pipeline = compile_pipeline(cluster, None if job == make_cluster_job(cluster, demo=True) else job)
    with output.writing() as draft:
        draft.write_text(pipeline, encoding="utf-8")
    say(f"Wrote {out}. Upload it in the KFP UI, and run it with the service account {cluster.service_account}.")
    if as_json:
        emit({"pipeline": str(out)})


@click.command("submit")
@server_options(required=True)
@click.option("--wait", is_flag=True, help="Follow the run to its end, and fail if it does.")
@click.option("--schedule", metavar="CRON", help="Run on a crontab's schedule in UTC, such as '0 3 * * 1'.")
@cluster_options
@shards_option
@job_options
@json_option
def submit_command(
    host: str,
    namespace: str | None,
    token: str | None,
    wait: bool,
    schedule: str | None,
    settings: Path | None,
    image: str | None,
    shards: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the pipeline on Kubeflow Pipelines.

    Give data as s3:// URLs or paths on the volume. --experiment names the experiment in both KFP and MLflow.
    """
    from vidcap.pipelines.client import Client
    from vidcap.pipelines.jobs import make_cluster_job
    from vidcap.pipelines.submission import fitted
    from vidcap.pipelines.training import compile_pipeline

    check_timing(wait, schedule)
    client, cluster = Client(host, token, namespace), load_settings(settings, image=image)
    job = make_cluster_job(cluster, **options)
    send(client, launch_of(job, compile_pipeline(fitted(cluster, client)), cluster, shards), wait, schedule, as_json)


def launch_of(job: "Job", pipeline: str, cluster: "Cluster", shards: int | None) -> "Launch":
    """A run of the training pipeline, or of another with its parameters."""
    from vidcap.components.form import fields_of
    from vidcap.components.launch import pack
    from vidcap.pipelines.submission import Launch

    return Launch(
        pipeline,
        job.experiment,
        f"{job.model_name} {job.recipe.name} seed {job.recipe.seed}",
        cluster.service_account,
        fields_of(job) | {"job": pack(job), "shards": shards or cluster.shards},
    )


def check_timing(wait: bool, schedule: str | None) -> None:
    from vidcap.pipelines.submission import with_seconds

    if wait and schedule is not None:
        raise VidcapError("A schedule has no end to wait for. Leave out --wait or --schedule.")
    if schedule is not None:
        with_seconds(schedule)


def send(client: "Client", launch: "Launch", wait: bool, schedule: str | None, as_json: bool) -> None:
    """Start or schedule any pipeline, and report on it as the options ask."""
    from vidcap.pipelines import submission, watching

    if schedule is None:
        result = submission.start(client, launch)
        say(f"Started: {result['url']}")
    else:
        result = submission.schedule(client, launch, schedule)
        say(f"Scheduled: {result['url']}\nTimes are in UTC, unless KFP's cronScheduleTimezone names another zone.")
    if wait:
        result |= watching.wait(client, result["run_id"])
        say(f"The run ended: {result['state'].lower()}.")
    if as_json:
        emit(result)
    if "reason" in result:
        raise click.ClickException(shown(f"{result['reason']}\nThe steps' logs are at {result['url']}"))


COMMANDS = (compile_command, submit_command)
