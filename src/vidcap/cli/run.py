"""`vidcap run`, and the hidden command through which DVC runs each stage."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap import operations
from vidcap.cli.options import emit, job_options, json_option, workspace_option
from vidcap.cli.printing import figure, print_examples, print_table
from vidcap.errors import printable
from vidcap.results import RunResult
from vidcap.scoring import METRICS
from vidcap.settings.sections import DEFAULT_NAME, ENSEMBLE
from vidcap.storage import default_workspace

if TYPE_CHECKING:
    from vidcap.recipes.job import Job
    from vidcap.stages.helpers.layout import Layout


@click.command()
@job_options
@workspace_option
@json_option
def run(workspace: Path, overrides: tuple[str, ...], model_name: str, as_json: bool, **options: Any) -> None:
    """Run the pipeline on this machine, from videos to a registered model. What is unchanged is skipped."""
    from vidcap.stages.helpers.layout import Layout
    from vidcap.stages.helpers.outputs import EVALUATION

    result = operations.run(workspace=workspace, settings=overrides, name=model_name, **options)
    if as_json:
        emit({key: getattr(result, key) for key in ("run_id", "version", "promoted", "scores", "champion", "verdict")})
        return
    job, layout = result.job, Layout.of_workspace(workspace)
    _print_scores(job, layout)
    print_examples(EVALUATION.read(layout)["val"])
    verdict = result.verdict
    outcome = "the new champion" if result.promoted else f"not promoted ({verdict['verdict']})"
    headline = "" if verdict["against"] == result.version else f"Version {result.version} is {outcome}. "
    click.echo("\n" + printable(headline + " ".join(verdict["reasons"])))
    click.echo(f"Report: {result.report}\n\nNext:")
    for command in _next_commands(job, result, workspace):
        click.echo("  " + shlex.join(command))


def _next_commands(job: "Job", result: RunResult, workspace: Path) -> list[list[str]]:
    caption, ui = ["vidcap", "caption"], ["vidcap", "ui"]
    if job.demo or job.videos:
        caption.append(str(workspace / "demo" / "unseen.mp4") if job.demo else "VIDEO")
    for name in (name for name, feature in job.recipe.features.items() if not feature.NEEDS_VIDEO):
        caption += ["--features", f"{name}=PATH"]
    if job.model_name != DEFAULT_NAME:
        caption += ["--name", job.model_name]
    if result.champion != result.version:
        caption += ["--model", str(result.version)]
    if job.experiment != DEFAULT_NAME:
        ui += ["--experiment", job.experiment]
    where = [] if workspace == default_workspace() else ["--workspace", str(workspace)]
    return [caption + where, ui + where]


def _print_scores(job: "Job", layout: "Layout") -> None:
    from vidcap.stages.helpers.outputs import ANALYSIS, SCORES

    recipe, scores, perplexities = job.recipe, SCORES.read(layout), ANALYSIS.read(layout)["perplexities"]
    comparable = "val_with_category" if "val_with_category" in scores else "val"
    for split, systems in scores.items():
        rows = []
        for name in sorted(systems, key=ENSEMBLE.__eq__):
            ours = {**systems[name], "perplexity": perplexities.get(name) if split != "test" else None}
            paper = recipe.published.get(name, {}) if split == comparable else {}
            cells = [
                figure(ours[key]) + (f" ({paper[key]:g})" if key in paper else "") for key in (*METRICS, "perplexity")
            ]
            design = recipe.generators[name].describe() if name in recipe.generators else ""
            rows.append([name, design, *cells[:-1], cells[-1] if ours["perplexity"] else ""])
        if rows:
            click.echo()
            print_table([split, "design", *METRICS, "" if split == "test" else "perplexity"], rows)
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


COMMANDS = (run, stage)
