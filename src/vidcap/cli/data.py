"""`vidcap validate` and `vidcap score`."""

import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import Any

import click

from vidcap import operations
from vidcap.cli.evaluate import evaluate
from vidcap.cli.options import PATH, captions_options, data_options, emit, json_option, workspace_option
from vidcap.cli.printing import print_table
from vidcap.errors import printable
from vidcap.progress import say
from vidcap.results import ValidationResult

_CAPTIONS_SHOWN, _CAPTION_WIDTH = 2, 80


@click.command()
@data_options
@workspace_option
@json_option
def validate(workspace: Path, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Check the captions and decode every video, as a run would, and list the clips that would be set aside."""
    report = operations.validate(workspace=workspace, settings=overrides, **options)
    if as_json:
        emit(asdict(report))
    else:
        _print_preview(report)
        if report.excluded:
            print_table(["set aside", "reason"], [[clip["id"], clip["reason"]] for clip in report.excluded])
        sizes = ", ".join(f"{count:,} {split}" for split, count in report.splits.items())
        for line in (*report.notes, f"{report.clips:,} usable clips ({sizes}), {report.captions:,} captions."):
            click.echo(printable(line))
    for problem in report.errors:
        say(f"Error: {problem}")
    sys.exit(0 if report.ok else 1)


def _print_preview(report: ValidationResult) -> None:
    """How the files were read, and the first clips with their first captions."""
    for line in report.read:
        click.echo(printable(line))
    rows = []
    for clip in report.preview:
        span = "whole" if clip["start"] is None else f"{clip['start']:.15g} to {clip['end']:.15g} s"
        texts = [shorten(caption, _CAPTION_WIDTH, placeholder=" ...") for caption in clip["captions"][:_CAPTIONS_SHOWN]]
        if (more := len(clip["captions"]) - len(texts)) > 0:
            texts.append(f"({more:,} more)")
        rows.append([clip["video"], span, clip["split"] or "", clip["category"] or "", *(texts[:1] or [""])])
        rows += [["", "", "", "", text] for text in texts[1:]]
    if rows:
        click.echo()
        print_table(["video", "span", "split", "category", "captions"], rows)
        click.echo()


@click.command()
@click.argument("predictions", type=PATH)
@captions_options
@click.option("--subset", is_flag=True, help="Score the predicted clips even if others of their split are missing.")
@json_option
def score(
    predictions: Path,
    captions: tuple[str, ...],
    columns: tuple[str, ...],
    where: tuple[str, ...],
    subset: bool,
    as_json: bool,
) -> None:
    """Score PREDICTIONS against reference captions. It is what `caption` wrote, or another system's results."""
    if not captions:
        raise click.UsageError("Give the references with --captions FILE.")
    result = operations.score(predictions, captions, columns=columns, where=where, subset=subset)
    scores = result.by_metric()
    if as_json:
        emit(scores)
    else:
        print_table(
            ["clips", *scores], [[result.clips, *("n/a" if x is None else f"{x:.4f}" for x in scores.values())]]
        )


COMMANDS = (validate, score, evaluate)
