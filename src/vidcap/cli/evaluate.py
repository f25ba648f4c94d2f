"""`vidcap evaluate`."""

from dataclasses import asdict
from typing import Any

import click

from vidcap import operations
from vidcap.cli.options import (
    captions_options,
    emit,
    experiment_option,
    features_option,
    json_option,
    name_option,
    workspace_option,
)
from vidcap.cli.printing import figure, print_table
from vidcap.errors import printable
from vidcap.progress import say
from vidcap.results import EvaluationResult, ModelResult
from vidcap.scoring import METRICS


@click.command()
@click.option("--videos", metavar="DIR", help="The folder of videos; sub-folders are searched.")
@captions_options
@click.option("--pool", is_flag=True, help="Put the caption files together, whatever their names say of splits.")
@features_option
@click.option(
    "--model",
    multiple=True,
    default=["champion"],
    show_default=True,
    help="An alias, a version, a models:/ URI, a folder or `pretrained`; repeat to compare others with the first.",
)
@click.option("--split", help="train, val, test or all.  [default: test if the captions name it, or else all]")
@experiment_option
@name_option
@workspace_option
@json_option
def evaluate(model_name: str, as_json: bool, **options: Any) -> None:
    """Score models on labelled clips, with intervals. Clips that a model was trained on are left out."""
    result = operations.evaluate(name=model_name, **options)
    for note in result.notes:
        say(printable(note))
    if as_json:
        emit(_as_json(result))
        return
    print_table([f"on {result.clips:,} clips", *METRICS], [_score_row(model) for model in result.models])
    if leads := [model for model in result.models if model.lead]:
        click.echo()
        print_table([f"less {result.models[0].title}", *METRICS], map(_lead_row, leads))
    click.echo("\nIn brackets: 95% intervals.")
    click.echo(f"Report: {result.report}\nEvery clip: {result.table}")


def _score_row(model: ModelResult) -> list[str]:
    ranges = {metric: f" ({low:.3f} to {high:.3f})" for metric, (low, high) in model.intervals.items()}
    return [model.title, *(figure(value) + ranges.get(key, "") for key, value in model.scores.by_metric().items())]


def _lead_row(model: ModelResult) -> list[str]:
    cells = {metric: f"{lead.value:+.3f} ({lead.low:+.3f} to {lead.high:+.3f})" for metric, lead in model.lead.items()}
    return [model.title, *(cells.get(metric, "n/a") for metric in METRICS)]


def _as_json(result: EvaluationResult) -> dict[str, Any]:
    models = [
        {
            "model": model.model,
            "version": model.version,
            "scores": model.scores.by_metric(),
            "intervals": model.intervals,
            "lead": {metric: asdict(lead) for metric, lead in model.lead.items()},
        }
        for model in result.models
    ]
    return {
        "scores": result.scores.by_metric(),
        "intervals": result.intervals,
        "clips": result.clips,
        "report": str(result.report),
        "table": str(result.table),
        "run_id": result.run_id,
        "split": result.split,
        "models": models,
        "left_out": [{"id": clip, "reason": reason} for clip, reason in result.left_out.items()],
        "notes": result.notes,
    }
