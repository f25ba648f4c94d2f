"""Options that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from vidcap.settings.sections import DEFAULT_NAME
from vidcap.storage import default_workspace

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)


def emit(value: Any) -> None:
    """Print the one JSON value of a `--json` command."""
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def _all_of(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value on stdout, and nothing else.")
workspace_option = click.option(
    "--workspace",
    type=PATH,
    default=default_workspace,
    metavar="DIR",
    help="Where state lives.  [default: $VIDCAP_WORKSPACE, or ./workspace]",
)
name_option = click.option(
    "--name", "model_name", default=DEFAULT_NAME, show_default=True, help="The registered model's name."
)
experiment_option = click.option("--experiment", default=DEFAULT_NAME, show_default=True, help="The experiment's name.")
model_option = click.option(
    "--model",
    default="champion",
    show_default=True,
    help="An alias, a version, a models:/ URI, a model's folder, or `pretrained`, which needs no training.",
)
captioning_options = _all_of(
    click.option("--category", help="The videos' category, for a model that was trained with categories."),
    click.option("--explain", is_flag=True, help="Give the candidates and their scores."),
    click.option("--every", type=click.FloatRange(0.1), metavar="SECONDS", help="Caption each span of this length."),
    click.option("--shots", is_flag=True, help="Find the cuts, and caption each shot."),
    click.option(
        "--other-versions",
        type=click.Choice(["refuse", "keep", "redo"]),
        default="refuse",
        show_default=True,
        help="What becomes of the unedited rows in --out that another model wrote.",
    ),
)
captions_options = _all_of(
    click.option(
        "--captions",
        multiple=True,
        metavar="[SPLIT=]FILE",
        help="A caption file, or a folder with one for each video; repeat for more. SPLIT is train, val or test.",
    ),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=NAME",
        help="The column of id, caption, split, category, start or end. With no NAME, none is read.",
    ),
    click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Keep only these rows; repeat for more."),
)
features_option = click.option(
    "--features", multiple=True, metavar="NAME=PATH", help="Precomputed arrays: an .npz, or a folder of .npy files."
)
recipe_options = _all_of(
    click.option("--recipe", metavar="NAME_OR_FILE", help="default, lstm, clip, paper, quick, or a YAML file."),
    click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change one setting of the recipe."),
)
data_options = _all_of(
    click.option("--demo", is_flag=True, help="Use synthetic clips, with the quick recipe."),
    click.option("--videos", metavar="DIR", help="The folder of videos; sub-folders are searched."),
    captions_options,
    click.option("--pool", is_flag=True, help="Put the caption files together, whatever their names say of splits."),
    features_option,
    recipe_options,
)
job_options = _all_of(
    data_options,
    experiment_option,
    name_option,
    click.option("--remote", envvar="VIDCAP_REMOTE", metavar="URL", help="A DVC remote to push the features to."),
    click.option(
        "--start-from",
        metavar="MODEL",
        help="Go on from a registered model, such as champion, and train mostly on the clips that are new to it.",
    ),
)
