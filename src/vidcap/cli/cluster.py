"""`vidcap compile` and `vidcap submit`: the pipeline on Kubernetes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.cli.options import emit, job_options, json_option
from vidcap.cli.output import Output, overwrite_option
from vidcap.errors import VidcapError
from vidcap.progress import say

if TYPE_CHECKING:
    from vidcap.pipelines.cluster import Cluster


def _cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--shards", type=click.IntRange(1), help="How many pods extract features side by side."),
        click.option("--image", help="The image of every step, in place of the one in the cluster settings."),
        click.option("--cluster", "settings", type=click.Path(path_type=Path), help="An overlay's cluster.yaml."),
    ):
        command = option(command)
    return command


def _load(settings: Path | None, **changes: Any) -> "Cluster":
    from vidcap.pipelines.cluster import load_cluster

    return load_cluster(settings, **{key: value for key, value in changes.items() if value is not None})


@click.command("compile")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The YAML file to write.")
@overwrite_option
@_cluster_options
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
    if not any(options[key] for key in ("demo", "videos", "captions", "features")):
        say("No data was named, so the pipeline's default job is the demo.")
        options["demo"] = True
    cluster = _load(settings, image=image, shards=shards)
    pipeline = compile_pipeline(cluster, make_cluster_job(cluster, **options))
    with output.writing() as draft:
        draft.write_text(pipeline, encoding="utf-8")
    say(f"Wrote {out}. Upload it in the KFP UI, and run it with the service account {cluster.service_account}.")
    if as_json:
        emit({"pipeline": str(out)})


@click.command("submit")
@click.option("--host", required=True, help="The URL of Kubeflow Pipelines.")
@click.option("--namespace", help="Your profile's namespace, on a multi-user cluster.")
@click.option("--token", envvar="KFP_TOKEN", show_envvar=True, help="A bearer token, on a multi-user cluster.")
@click.option("--wait", is_flag=True, help="Follow the run to its end, and fail if it does.")
@click.option("--schedule", metavar="CRON", help="Run on a crontab's schedule, such as '0 3 * * 1', instead of now.")
@_cluster_options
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
    from vidcap.pipelines.jobs import make_cluster_job
    from vidcap.pipelines.submission import Server
    from vidcap.pipelines.training import compile_pipeline

    if wait and schedule is not None:
        raise VidcapError("A schedule has no end to wait for. Leave out --wait or --schedule.")
    server = Server(host, token, namespace)
    cluster = _load(settings, image=image, shards=shards)
    job = make_cluster_job(cluster, **options)
    name = f"{job.model_name} {job.recipe.name} seed {job.recipe.seed}"
    launch = (compile_pipeline(cluster, job), job.experiment, name, cluster.service_account)
    result = server.start(*launch) if schedule is None else server.schedule(*launch, schedule)
    say(f"{'Started' if schedule is None else 'Scheduled'}: {result['url']}")
    if wait:
        result["state"] = server.wait(result["run_id"], cluster.pods)
        say(f"The run ended: {result['state'].lower()}.")
    if as_json:
        emit(result)
    if wait and result["state"] != "SUCCEEDED":
        raise click.ClickException(f"The run did not succeed. Its steps' logs are at {result['url']}")


COMMANDS = (compile_command, submit_command)
