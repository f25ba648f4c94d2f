"""`vidcap prune` and `vidcap export`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from vidcap.cli.options import PATH, emit, json_option, name_option, workspace_option
from vidcap.cli.printing import print_table
from vidcap.errors import VidcapError, printable
from vidcap.settings.sections import PRETRAINED
from vidcap.storage import copy_folder, files_under

if TYPE_CHECKING:
    from vidcap.local.pruning import Pruning


def _size(count: int) -> str:
    return f"{count} B" if count < 1000 else tqdm.format_sizeof(count, "B")


@click.command()
@click.option("--dry-run", is_flag=True, help="Show what would be removed, and remove nothing.")
@click.option(
    "--keep", type=click.IntRange(1), default=1, show_default=True, help="Also keep this many of the newest versions."
)
@click.option("--caches", is_flag=True, help="Also empty the per-clip cache. The next run extracts every clip again.")
@click.option("--yes", is_flag=True, help="Do not ask first, as it does at a terminal.")
@click.option("--name", "model_name", help="Remove versions of this registered model only.")
@workspace_option
@json_option
def prune(
    dry_run: bool, keep: int, caches: bool, yes: bool, model_name: str | None, workspace: Path, as_json: bool
) -> None:
    """Remove old versions, checkpoints and outputs. Aliased versions, and those that rollback can reach, stay."""
    from vidcap.local.pruning import planned

    with planned(workspace, keep, model_name, caches) as plan:
        if not as_json:
            _print_plan(plan)
        if plan.removals and not dry_run:
            if not (yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty():
                click.confirm("Remove these?", abort=True)
            plan.carry_out()
    if as_json:
        emit(_as_json(plan) | {"dry_run": dry_run})
    elif plan.removals:
        click.echo(f"{'Without --dry-run, this frees' if dry_run else 'Freed'} {_size(plan.freed_bytes)}.")
    else:
        click.echo("Nothing was removed.")


def _print_plan(plan: "Pruning") -> None:
    removed = [(each.what, _size(each.size)) for each in plan.removals]
    for header, rows in ((["keep", "because"], list(plan.kept.items())), (["remove", "frees"], removed)):
        if rows:
            print_table(header, rows)
            click.echo()


def _as_json(plan: "Pruning") -> dict[str, Any]:
    removed = [
        {"what": each.what, "path": str(each.path), "bytes": each.size}
        | ({"name": each.version.name, "version": each.version.version} if each.version else {})
        for each in plan.removals
    ]
    kept = [{"what": what, "reason": reason} for what, reason in plan.kept.items()]
    return {"freed_bytes": plan.freed_bytes, "removed": removed, "kept": kept}


@click.command()
@click.argument("folder", type=PATH)
@click.option("--model", default="champion", show_default=True, help="An alias, a version or a models:/ URI.")
@name_option
@workspace_option
@json_option
def export(folder: Path, model: str, model_name: str, workspace: Path, as_json: bool) -> None:
    """Write a model to a new FOLDER, which captions with no workspace, no MLflow and no download."""
    from vidcap.tracking.locate import locate

    if model == PRETRAINED:
        raise VidcapError("The untuned model has no folder. Anyone can use it with --model pretrained.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise VidcapError(f"{folder} exists. Name a new folder, or an empty one.")
    source, version = locate(model, workspace, model_name)
    copy_folder(source, folder)
    size = sum(file.stat().st_size for file in files_under(folder).values())
    if as_json:
        emit({"folder": str(folder.absolute()), "version": version, "bytes": size})
    else:
        what = model if version is None else f"version {version}"
        click.echo(printable(f"Wrote {what} to {folder} ({_size(size)}). To caption with it:"))
        click.echo(printable(f"  vidcap caption VIDEO --model {shlex.quote(str(folder.absolute()))}"))
