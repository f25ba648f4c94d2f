"""`vidcap models`, `compare`, `promote` and `rollback`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from vidcap.cli.disk import export, prune
from vidcap.cli.options import emit, json_option, name_option, workspace_option
from vidcap.cli.printing import figure, print_table
from vidcap.errors import VidcapError, printable
from vidcap.progress import say
from vidcap.scoring import METRICS
from vidcap.settings.sections import ENSEMBLE
from vidcap.tracking.registry import registry
from vidcap.tracking.store import has_store


@click.command()
@name_option
@workspace_option
@json_option
def models(model_name: str, workspace: Path, as_json: bool) -> None:
    """List the registered versions, with their aliases, validation scores and verdicts."""
    listed, advice = [], "Make one with `vidcap run`, or name another --workspace."
    if has_store(workspace):
        with registry(workspace, model_name) as known:
            listed = known.describe()
            advice = advice if listed else known.advice_for_no_versions()
    if as_json:
        emit(listed)
    elif listed:
        _print_versions(listed)
    else:
        click.echo(printable(f"'{model_name}' has no versions here. {advice}"))


def _print_versions(listed: list[dict[str, Any]]) -> None:
    sets = list(dict.fromkeys(item["validation_set"] for item in listed if item["validation_set"]))
    rows = []
    for item in listed:
        scores = item["scores"].get("val", {}).get(ENSEMBLE, {})
        flags = {"forced": item["forced"], "rolled back": item["rolled_back"], "files gone": not item["has_files"]}
        marks = [item["verdict"], *(mark for mark, applies in flags.items() if applies)]
        number = f"#{sets.index(item['validation_set']) + 1}" if item["validation_set"] else "unknown"
        cells = [", ".join(item["aliases"]), number, *(figure(scores.get(metric)) for metric in METRICS)]
        rows.append([item["version"], *cells, ", ".join(filter(None, marks)), item["run"] or ""])
    print_table(["version", "aliases", "validation set", *METRICS, "verdict", "run"], rows)
    if len(sets) > 1:
        click.echo("\nScores on different validation sets do not compare. `vidcap compare A B` uses the same clips.")


@click.command()
@click.argument("first", metavar="A")
@click.argument("others", metavar="B [C]...", nargs=-1, required=True)
@name_option
@workspace_option
@json_option
def compare(first: str, others: tuple[str, ...], model_name: str, workspace: Path, as_json: bool) -> None:
    """Show how B, and any others, differ from A. Each is a version, an alias or a run id."""
    from vidcap.tracking import comparison

    with registry(workspace, model_name) as known:
        result = comparison.compare(known, [first, *others])
    if as_json:
        emit(result if len(others) > 1 else result["comparisons"][0])
    elif len(others) > 1:
        _print_several([first, *others], result)
    else:
        _print_two(result["comparisons"][0])


def _print_several(names: list[str], result: dict[str, Any]) -> None:
    if result["settings"]:
        rows = [[row["key"], *(value or "-" for value in row["values"])] for row in result["settings"]]
        print_table(["setting", *names], rows)
    else:
        click.echo("The settings are the same.")
    rows, pairs = [], list(zip(names[1:], result["comparisons"], strict=True))
    for name, pair in pairs:
        if not (cider := pair["scores"].get("CIDEr")):
            rows.append([name, pair["clips"], "too few clips", *[""] * (len(METRICS) + 1)])
            continue
        leads = (f"{pair['scores'][key]['value']:+.3f}" if key in pair["scores"] else "n/a" for key in METRICS)
        interval = "{low:+.3f} to {high:+.3f}".format(**cider)
        rows.append([name, f"{pair['clips']:,}", "{b:.3f} against {a:.3f}".format(**cider), *leads, interval])
    click.echo()
    print_table([f"less {names[0]}", "clips", "CIDEr of both", *METRICS, "its 95% interval"], rows)
    for name, pair in pairs:
        for note in pair["notes"]:
            click.echo("\n" + printable(f"For {name}: {note}"))


def _print_two(result: dict[str, Any]) -> None:
    if result["settings"]:
        print_table(
            ["setting", "A", "B"], [[row["key"], row["a"] or "-", row["b"] or "-"] for row in result["settings"]]
        )
    else:
        click.echo("The settings are the same.")
    for note in result["notes"]:
        click.echo("\n" + printable(note))
    if not result["scores"]:
        click.echo(f"\nOnly {result['clips']} of B's validation clips are fair to both, which is too few to compare.")
        return
    click.echo()
    cells = "{a:.3f}", "{b:.3f}", "{value:+.3f}", "{low:+.3f} to {high:+.3f}"
    scores = result["scores"]
    rows = [[metric, *(cell.format(**scores[metric]) for cell in cells)] for metric in METRICS if metric in scores]
    print_table([f"on {result['clips']:,} clips", "A", "B", "B - A", "95% interval"], rows)
    if result["changed"]:
        click.echo()
        rows = [[row["id"], f"{row['CIDEr']:+.2f}", row["a"], row["b"]] for row in result["changed"]]
        print_table(["changed most", "CIDEr", "A", "B"], rows)


@click.command()
@click.argument("version")
@click.option("--force", is_flag=True, help="Pass over the gate. Who did so, and why, is stored on the version.")
@click.option("--reason", help="Why the gate is passed over.")
@name_option
@workspace_option
@json_option
def promote(version: str, force: bool, reason: str | None, model_name: str, workspace: Path, as_json: bool) -> None:
    """Make VERSION the champion, if the gate finds it better. If it does not, the exit status is 1."""
    from vidcap.tracking import promotion, succession
    from vidcap.tracking.evaluation import Evaluation

    if force and not (reason or "").strip():
        if not sys.stdin.isatty():
            raise VidcapError('--force records why. Add --reason "...".')
        reason = click.prompt("Why is the gate passed over?", err=True)
    with registry(workspace, model_name) as known:
        number, verdict = known.resolve(version), None
        if force:
            promoted = succession.force(known, number, str(reason))
        else:
            promoted, verdict = promotion.gate(known, number, Evaluation.of_version(known, number))
        champion = known.champion()
    reasons = printable(" ".join(verdict.reasons)) if verdict else ""
    if as_json:
        emit({"version": number, "promoted": promoted, "champion": champion, "verdict": verdict and asdict(verdict)})
    elif champion == number:
        click.echo(f"Version {number} is the champion. {reasons if promoted else ''}".rstrip())
    if champion != number and verdict:
        say(f"Version {number} is not promoted: the verdict is {verdict.verdict}. {reasons}")
        say(f'To promote it all the same: vidcap promote {number} --force --reason "..."')
        sys.exit(1)


@click.command()
@name_option
@workspace_option
@json_option
def rollback(model_name: str, workspace: Path, as_json: bool) -> None:
    """Make the champion before this one the champion again."""
    from vidcap.tracking import succession

    with registry(workspace, model_name) as known:
        result = succession.roll_back(known)
    for note in result.notes:
        say(note)
    if as_json:
        emit(asdict(result))
    else:
        click.echo(f"Version {result.champion} is the champion again, in place of version {result.rolled_back}.")


COMMANDS = (models, compare, promote, rollback, prune, export)
