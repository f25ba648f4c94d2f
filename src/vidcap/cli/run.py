"""`vidcap run`, and the hidden command through which DVC runs each stage."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.cli.options import emit, job_options, json_option, workspace_option
from vidcap.cli.printing import figure, print_table
from vidcap.errors import VidcapError, printable
from vidcap.recipes.job import DEFAULT_NAME, Job, make_job
from vidcap.recipes.settings import ENSEMBLE
from vidcap.scoring import METRICS
from vidcap.storage import default_workspace, read_json

if TYPE_CHECKING:
    from vidcap.stages.layout import Layout


@click.command()
@job_options
@workspace_option
@json_option
def run(workspace: Path, as_json: bool, **options: Any) -> None:
    """Run the pipeline on this machine, from videos to a registered model. What is unchanged is skipped."""
    from vidcap.local import engine
    from vidcap.local.workspace import open_workspace

    job = make_job(**options)
    for path in filter(None, [job.videos, *job.captions]):
        if not Path(path).exists():  # before any weights are downloaded
            raise VidcapError(f"{path} does not exist.")
    layout = open_workspace(workspace)
    result = engine.run(job, layout)
    if as_json:
        emit(result)
        return
    _print_scores(job, layout)
    verdict = result["verdict"]
    outcome = "the new champion" if result["promoted"] else f"not promoted ({verdict['verdict']})"
    headline = "" if verdict["against"] == result["version"] else f"Version {result['version']} is {outcome}. "
    click.echo("\n" + printable(headline + " ".join(verdict["reasons"])))
    click.echo(f"Report: {layout.output('promote') / 'report.html'}\n\nNext:")
    where = ["--workspace", str(workspace)] * (workspace != default_workspace())
    model = ["--name", job.model_name] * (job.model_name != DEFAULT_NAME)
    model += ["--model", str(result["version"])] * (result["champion"] != result["version"])
    clips = [str(workspace / layout.demo.name / "unseen.mp4") if job.demo else "VIDEO"] * bool(job.demo or job.videos)
    arrays = [part for option in options["features"] for part in ("--features", option.partition("=")[0] + "=PATH")]
    click.echo("  " + shlex.join(["vidcap", "caption", *clips, *arrays, *model, *where]))
    click.echo(
        "  "
        + shlex.join(["vidcap", "ui", *["--experiment", job.experiment] * (job.experiment != DEFAULT_NAME), *where])
    )


def _print_scores(job: Job, layout: "Layout") -> None:
    recipe, scores = job.recipe, read_json(layout.output("ensemble") / "scores.json")
    perplexities = read_json(layout.output("ensemble") / "analysis.json")["perplexities"]
    comparable = "val_with_category" if "val_with_category" in scores else "val"
    for split, systems in scores.items():
        rows = []
        for name in (*recipe.generators, ENSEMBLE) if systems else ():
            ours = {**systems[name], "perplexity": perplexities.get(name) if split != "test" else None}
            paper = recipe.published.get(name, {}) if split == comparable else {}
            cells = [
                figure(ours[key]) + (f" ({paper[key]:g})" if key in paper else "") for key in (*METRICS, "perplexity")
            ]
            design = recipe.generators.get(name)
            inputs = ["+".join(design.init), "+".join(design.persist), design.depth] if design else [""] * 3
            rows.append([name, *inputs, *cells[:-1], cells[-1] if ours["perplexity"] else ""])
        if rows:
            click.echo()
            print_table([split, "init", "persist", "depth", *METRICS, "perplexity" * (split != "test")], rows)
    if recipe.published:
        click.echo("In brackets: the paper's figures, on the validation set of the full MSR-VTT.")
    if job.demo:
        click.echo("The demo's clips and captions are synthetic.")


@click.command(hidden=True)
@click.argument("name")
@click.argument("item", default="")
def stage(name: str, item: str) -> None:
    """Run one stage of dvc.yaml in the current folder."""
    from vidcap.local.stage import run_one_stage

    run_one_stage(name, item)


def hand_over(message: str) -> bool:
    """Leave a stage's error for the `vidcap run` above it to print, if there is one and the disk allows."""
    from vidcap.local.stage import FAILURE_FILE

    try:
        Path(os.environ[FAILURE_FILE]).write_text(message, "utf-8", "replace")
    except (KeyError, OSError):
        return False
    return True
