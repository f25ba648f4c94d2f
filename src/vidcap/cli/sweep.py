"""`vidcap sweep` and `vidcap submit-sweep`: search settings on this machine, or on Kubernetes."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.cli.cluster import cluster_options, launch_of, load_settings, send, server_options, shards_option
from vidcap.cli.options import PATH, emit, job_options, json_option, workspace_option
from vidcap.cli.printing import figure, print_table
from vidcap.errors import printable
from vidcap.operations import check_present

if TYPE_CHECKING:
    from vidcap.stages.helpers.outputs import Result
    from vidcap.sweeps.steps import Outcome

_AMOUNTS = {  # the least, the default and the help of each
    "trials": (1, 12, "How many sets of settings to try."),
    "folds": (1, 1, "Judge each trial on this many folds of the training clips; with 1, on a fifth of them."),
    "seeds": (2, 3, "How many new seeds measure the noise."),
    "parallel": (1, 4, "Trials in a round. They learn only from earlier rounds, so a cluster runs them side by side."),
}


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, (least, default, text) in reversed(_AMOUNTS.items()):
        option = click.option(f"--{name}", type=click.IntRange(least), default=default, show_default=True, help=text)
        command = option(command)
    text = "YAML that gives each setting a list of values, or a range such as {low: 0.001, high: 0.01, log: true}."
    return click.option("--space", required=True, type=PATH, metavar="FILE", help=text)(command)


def _take_search(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in ("space", *_AMOUNTS)}


@click.command()
@search_options
@job_options
@workspace_option
@json_option
def sweep(workspace: Path, as_json: bool, **options: Any) -> None:
    """Search settings on held-out training clips, then run the winner. Give the same command to resume."""
    from vidcap.local import sweep as local
    from vidcap.local.workspace import open_workspace
    from vidcap.recipes.job import make_job
    from vidcap.stages.helpers.outputs import REPORT_PAGE
    from vidcap.sweeps.space import make_search

    asked, job = _take_search(options), make_job(**options)
    search = make_search(job, **asked)
    check_present(job.videos, *job.captions)
    outcome, result = local.run(job, search, layout := open_workspace(workspace))
    if as_json:
        emit({**outcome, "run": result})
        return
    _print_outcome(outcome, result)
    click.echo(f"Report: {REPORT_PAGE.path(layout)}")


def _print_outcome(outcome: "Outcome", result: "Result") -> None:
    from vidcap.sweeps.steps import summary

    best, rows = outcome["best"]["settings"], []
    for number, trial in sorted(enumerate(outcome["trials"], 1), key=lambda each: -(each[1]["score"] or 0)):
        values = [f"{each:.3g}" if isinstance(each, float) else json.dumps(each) for each in trial["settings"].values()]
        rows.append([number, "failed" if trial["error"] else figure(trial["score"]), *values])
    click.echo()
    print_table(["trial", "CIDEr", *best], rows)
    changes = shlex.join(part for key, value in best.items() for part in ("--set", f"{key}={json.dumps(value)}"))
    verdict = result["verdict"]
    state = "the champion" if result["champion"] == result["version"] else f"not promoted ({verdict['verdict']})"
    for line in (
        f"Scores are of {outcome['clips']:,} held-out training clips.",
        "",
        f"The winner: {changes}",
        *summary(outcome),
        f"Trained on all training clips, it is version {result['version']}, which is {state}.",
        " ".join(verdict["reasons"]),
    ):
        click.echo(printable(line))


@click.command("submit-sweep")
@search_options
@server_options(required=True)
@click.option("--wait", is_flag=True, help="Follow the run to its end, and fail if it does.")
@cluster_options
@shards_option
@job_options
@json_option
def submit_sweep(
    host: str,
    namespace: str | None,
    token: str | None,
    wait: bool,
    settings: Path | None,
    image: str | None,
    shards: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a sweep on Kubeflow Pipelines, with a pod for each trial. Give data as s3:// URLs or paths on the volume."""
    from vidcap.pipelines.client import Client
    from vidcap.pipelines.jobs import make_cluster_job
    from vidcap.pipelines.submission import fitted
    from vidcap.pipelines.sweeping import compile_sweep
    from vidcap.sweeps.space import make_search

    asked, cluster = _take_search(options), load_settings(settings, image=image)
    search = make_search(job := make_cluster_job(cluster, **options), **asked)
    client = Client(host, token, namespace)
    send(client, launch_of(job, compile_sweep(fitted(cluster, client), search), cluster, shards), wait, None, as_json)


COMMANDS = (sweep, submit_sweep)
