"""All that one pipeline run is told: its data, its recipe, and where its results go."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from vidcap.errors import VidcapError
from vidcap.recipes.loading import load_recipe
from vidcap.recipes.settings import Recipe

DEFAULT_NAME = "vidcap"


@dataclass(frozen=True, kw_only=True)
class Job:
    demo: bool = False
    videos: str | None = None
    captions: tuple[str, ...] = ()
    experiment: str = DEFAULT_NAME
    model_name: str = DEFAULT_NAME
    remote: str | None = None  # the DVC remote that features are pushed to
    recipe: Recipe

    def __post_init__(self) -> None:
        urls = [self.remote, *(getattr(feature, "weights", None) for feature in self.recipe.features.values())]
        if any(urlsplit(url).password for url in urls if url and "://" in url):
            raise VidcapError(
                "URLs are stored with the run, so none may hold a password. Use the environment or a file."
            )


def make_job(
    *,
    demo: bool = False,
    videos: str | None = None,
    captions: Sequence[str] = (),
    features: Sequence[str] = (),
    recipe: str | None = None,
    overrides: Sequence[str] = (),
    experiment: str = DEFAULT_NAME,
    model_name: str = DEFAULT_NAME,
    remote: str | None = None,
) -> Job:
    """A job from the options of `vidcap run`. Paths become absolute; the data need not be on this machine."""
    if demo and (videos or captions):
        raise VidcapError("--demo brings its own clips. Leave out --videos and --captions, or leave out --demo.")
    if not demo and not captions:
        raise VidcapError("Give --videos DIR and --captions FILE, or try --demo.")
    return Job(
        demo=demo,
        videos=str(Path(videos).absolute()) if videos else None,
        captions=tuple(str(Path(path).absolute()) for path in captions),
        experiment=experiment,
        model_name=model_name,
        remote=str(Path(remote).absolute()) if remote and "://" not in remote else remote,
        recipe=load_recipe(
            recipe or ("quick" if demo else "default"), overrides, named_paths(features), demo or bool(videos)
        ),
    )


def named_paths(options: Sequence[str]) -> dict[str, str]:
    """The `NAME=PATH` values of `--features`."""
    pairs = [option.partition("=") for option in options]
    for name, equals, path in pairs:
        if not (name and path):
            raise VidcapError(f"--features takes NAME=PATH, such as clip=clip.npz, not '{name}{equals}{path}'.")
    return {name: path for name, _, path in pairs}
