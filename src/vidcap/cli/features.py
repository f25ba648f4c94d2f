"""`vidcap extract`, `vidcap trajectories` and `vidcap restore`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vidcap.cli.options import PATH, emit, json_option, recipe_options, workspace_option
from vidcap.cli.output import Output, overwrite_option
from vidcap.errors import ClipError, VidcapError, nearest, printable
from vidcap.progress import say

if TYPE_CHECKING:
    from vidcap.recipes.recipe import Recipe


@click.command()
@click.argument("videos", nargs=-1, required=True, type=PATH, metavar="VIDEO_OR_DIR...")
@click.option("--feature", required=True, metavar="NAME", help="A feature of --recipe, or of any built-in recipe.")
@click.option("--out", required=True, type=PATH, metavar="FILE.npz")
@overwrite_option
@recipe_options
@workspace_option
@json_option
def extract(
    videos: tuple[Path, ...],
    feature: str,
    out: Path,
    overwrite: bool,
    recipe: str | None,
    overrides: tuple[str, ...],
    workspace: Path,
    as_json: bool,
) -> None:
    """Write one feature of some videos, as arrays keyed by clip id. If any video fails, the exit status is 1."""
    from vidcap.local.workspace import open_workspace
    from vidcap.stages.helpers.standalone import extract_to_file

    output, chosen = Output(out, "extract", overwrite), _recipe_with(feature, recipe, overrides)
    written, failed = extract_to_file(videos, chosen, feature, open_workspace(workspace), output.writing)
    for reason in failed.values():
        say(printable(f"Error: {reason}"))
    if as_json:
        excluded = [{"id": clip, "reason": reason} for clip, reason in failed.items()]
        emit({"out": str(out), "clips": len(written), "excluded": excluded})
    elif written:
        click.echo(f"Wrote {feature} for {len(written):,} clips to {out}.")
    sys.exit(1 if failed else 0)


def _recipe_with(feature: str, source: str | None, overrides: tuple[str, ...]) -> "Recipe":
    from vidcap.recipes.loading import load_recipe

    known = {name: load_recipe(name).features for name in ([] if source else ["default", "paper", "quick"])}
    recipe = load_recipe(source or next((name for name in known if feature in known[name]), "default"), overrides)
    if feature not in recipe.features:
        raise VidcapError(
            f"Unknown feature '{feature}'. {nearest(feature, set(recipe.features).union(*known.values()))}"
        )
    return recipe


@click.command()
@click.argument("video", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="FILE.npy")
@overwrite_option
@click.option("--improved", is_flag=True, help="Cancel the camera's motion (idt).")
@click.option("--short-side", type=click.IntRange(32), help="The working size, if not that of a recipe's default.")
@json_option
def trajectories(
    video: Path, out: Path, overwrite: bool, improved: bool, short_side: int | None, as_json: bool
) -> None:
    """Write a video's raw dense trajectories, as float32 of shape (n, 436)."""
    import numpy as np

    from vidcap.data.video import Clip
    from vidcap.features.kinds import Trajectories

    output = Output(out, "trajectories", overwrite)
    records = Trajectories(improved=improved, short_side=short_side or Trajectories.short_side).export(Clip(video))
    if isinstance(records, ClipError):
        raise ClipError(f"{video}: {records}")
    with output.writing() as draft, draft.open("wb") as file:
        np.save(file, records)
    if as_json:
        emit({"out": str(out), "shape": records.shape})
    else:
        click.echo(f"Wrote {len(records):,} trajectories to {out}.")


@click.command()
@click.argument("run_id")
@click.option("--remote", metavar="URL", help="Where to pull from.  [default: the remote that the run pushed to]")
@workspace_option
@json_option
def restore(run_id: str, remote: str | None, workspace: Path, as_json: bool) -> None:
    """Pull the exact features of a past run into the workspace. A run on those clips then extracts nothing."""
    from vidcap.local.workspace import open_workspace, workspace_lock
    from vidcap.stages import push
    from vidcap.stages.helpers.outputs import POINTERS
    from vidcap.tracking.runs import run_artifact

    with run_artifact(workspace, run_id, f"dvc/{POINTERS.name}") as file:
        stored = POINTERS.load(file)
    layout = open_workspace(workspace)
    own_cache = layout.workspace / ".dvc" / "cache"
    source = remote or stored["remote"] or (str(own_cache) if own_cache.is_dir() else None)
    if not source:
        raise VidcapError("That run pushed to no remote. Give the .dvc/cache folder of its workspace with --remote.")
    with workspace_lock(layout):
        names = push.restore(
            stored["pointers"],
            source if "://" in source else str(Path(source).absolute()),
            layout.state,
            layout.outputs,
        )
    if as_json:
        emit({name: str(layout.output("extract", name)) for name in names})
    else:
        click.echo(f"Restored {', '.join(names)} to {layout.output('extract')} and to the per-clip cache.")


COMMANDS = (extract, trajectories, restore)
