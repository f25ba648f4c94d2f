"""`vidcap validate` and `vidcap score`."""

import sys
from pathlib import Path
from typing import Any

import click

from vidcap.cli.options import PATH, captions_option, data_options, emit, json_option, workspace_option
from vidcap.cli.printing import print_table
from vidcap.errors import VidcapError, printable
from vidcap.progress import say


@click.command()
@data_options
@workspace_option
@json_option
def validate(workspace: Path, as_json: bool, **options: Any) -> None:
    """Check the captions and decode every video, as a run would, and list the clips that would be set aside."""
    from vidcap.local.workspace import open_workspace
    from vidcap.recipes.job import make_job
    from vidcap.stages.validate import Findings, examine

    try:
        report = examine(make_job(**options), open_workspace(workspace)).report()
    except VidcapError as error:
        report = Findings(errors=[str(error)]).report()
    if as_json:
        emit(report)
    else:
        if report["excluded"]:
            print_table(["set aside", "reason"], [[clip["id"], clip["reason"]] for clip in report["excluded"]])
        sizes = ", ".join(f"{count:,} {split}" for split, count in report["splits"].items())
        for line in (*report["notes"], f"{report['clips']:,} usable clips ({sizes}), {report['captions']:,} captions."):
            click.echo(printable(line))
    for problem in report["errors"]:
        say(f"Error: {problem}")
    sys.exit(0 if report["ok"] else 1)


@click.command()
@click.argument("predictions", type=PATH)
@captions_option
@click.option("--subset", is_flag=True, help="Score the predicted clips even if others of their split are missing.")
@json_option
def score(predictions: Path, captions: tuple[str, ...], subset: bool, as_json: bool) -> None:
    """Score PREDICTIONS (an object of id -> caption, or COCO's results list) against reference captions."""
    from vidcap.scoring.meteor import MISSING, Meteor

    if not captions:
        raise click.UsageError("Give the references with --captions FILE.")
    with Meteor() as meteor:
        from vidcap.data.captions import read_captions
        from vidcap.data.predictions import match_predictions
        from vidcap.scoring import coco

        clips = read_captions([Path(path) for path in captions])
        predicted = match_predictions(predictions, clips, subset)
        (scores,) = coco.score([list(predicted.values())], [clips[name].captions for name in predicted], meteor)
    if scores["METEOR"] is None:
        say(MISSING)
    if scores["CIDEr"] is None:
        say("CIDEr is undefined for one clip: it weighs each phrase by how rare it is among clips.")
    if as_json:
        emit(scores)
    else:
        print_table(
            ["clips", *scores], [[len(predicted), *("n/a" if x is None else f"{x:.4f}" for x in scores.values())]]
        )
