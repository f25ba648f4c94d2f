"""`vidcap submit-captioning` and `vidcap compile-captioning`: an archive's captions on Kubernetes."""

from pathlib import Path
from typing import Any

import click

from vidcap.cli.cluster import check_timing, cluster_options, load_settings, send, server_options, shards_option
from vidcap.cli.options import PATH, captioning_options, emit, experiment_option, json_option, model_option, name_option
from vidcap.cli.output import Output, overwrite_option
from vidcap.progress import say


@click.command("submit-captioning")
@click.argument("videos")
@click.option(
    "--out", required=True, metavar="TABLE", help="The .csv, .json, .jsonl or .parquet table to bring up to date."
)
@model_option
@name_option
@captioning_options
@server_options(required=True)
@click.option("--wait", is_flag=True, help="Follow the run to its end, and fail if it does.")
@click.option("--schedule", metavar="CRON", help="Run on a crontab's schedule in UTC, such as '0 3 * * *'.")
@cluster_options
@shards_option
@experiment_option
@json_option
def submit_captioning(
    videos: str,
    out: str,
    model: str,
    model_name: str,
    other_versions: Any,
    host: str,
    namespace: str | None,
    token: str | None,
    wait: bool,
    schedule: str | None,
    settings: Path | None,
    image: str | None,
    shards: int | None,
    experiment: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Caption the new and changed VIDEOS on Kubeflow Pipelines. Give s3:// URLs, or paths on the volume."""
    from vidcap.archive.captioning import Options
    from vidcap.pipelines.captioning import compile_captioning, parameters_of
    from vidcap.pipelines.client import Client
    from vidcap.pipelines.submission import Launch, fitted
    from vidcap.stages.fetch import is_url
    from vidcap.stages.sharded_captioning import Request

    check_timing(wait, schedule)
    client, cluster = Client(host, token, namespace), load_settings(settings, image=image)
    request = Request(
        videos=videos, out=out, model=model, name=model_name, other_versions=other_versions, options=Options(**options)
    )
    request.check(cluster.mount)
    parameters = parameters_of(request, shards or cluster.shards)
    pipeline = compile_captioning(fitted(cluster, client), from_s3=is_url(videos))
    # A schedule replaces the one of the same name, and a name is cut short, so the output comes first.
    launch = Launch(pipeline, experiment, f"{out[-50:]} from {videos[-60:]}", cluster.service_account, parameters)
    send(client, launch, wait, schedule, as_json)


@click.command("compile-captioning")
@click.option("--out", required=True, type=PATH, metavar="FILE", help="The YAML file to write.")
@overwrite_option
@cluster_options
@json_option
def compile_captioning_command(
    out: Path, overwrite: bool, settings: Path | None, image: str | None, as_json: bool
) -> None:
    """Write the captioning pipeline as YAML for Kubeflow Pipelines. Its form takes the videos and the table."""
    from vidcap.pipelines.captioning import compile_captioning

    output, cluster = Output(out, "compile-captioning", overwrite), load_settings(settings, image=image)
    with output.writing() as draft:
        draft.write_text(compile_captioning(cluster), encoding="utf-8")
    say(f"Wrote {out}. Upload it in the KFP UI, and run it with the service account {cluster.service_account}.")
    if as_json:
        emit({"pipeline": str(out)})


COMMANDS = (submit_captioning, compile_captioning_command)
