"""All that one pipeline run is told: its data, its recipe, and where its results go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vidcap.data.annotations.reading import Reading, parse_options
from vidcap.errors import VidcapError, without_secrets
from vidcap.recipes.loading import load_recipe
from vidcap.recipes.recipe import Recipe
from vidcap.settings.sections import DEFAULT_NAME


@dataclass(frozen=True, kw_only=True)
class Job:
    demo: bool = False
    videos: str | None = None
    captions: tuple[str, ...] = ()
    reading: Reading = Reading()
    experiment: str = DEFAULT_NAME
    model_name: str = DEFAULT_NAME
    remote: str | None = None  # the DVC remote that features are pushed to
    start_from: str | None = None  # the registered model whose networks training goes on from
    recipe: Recipe

    def __post_init__(self) -> None:
        if not self.model_name.strip() or set(self.model_name) & set("/:"):
            raise VidcapError(f"MLflow does not take '{self.model_name}' for --name. Give a name without / or :.")
        for url in (self.remote, self.videos, *self.captions):
            refuse_secrets(url)
        for source in self.sources():  # a local run downloads a signed URL before it stores the job
            refuse_secrets(source.partition("?")[0] if source.startswith("http") else source)

    def sources(self) -> list[str]:
        """Where the features' files come from."""
        return [source for feature in self.recipe.features.values() for source in feature.sources().values()]

    def with_sources(self, change: Callable[[str], str]) -> "Job":
        features: dict[str, Any] = dict(self.recipe.features)
        for name, feature in features.items():
            features[name] = replace(feature, **{key: change(source) for key, source in feature.sources().items()})
        return replace(self, recipe=replace(self.recipe, features=features))


def refuse_secrets(url: str | None) -> None:
    if url and "://" in url:
        parts = urlsplit(url)
        # Elsewhere a user's name is no secret, as in ssh://, and a question mark may be part of an object's key.
        token = parts.username and parts.scheme.startswith(("http", "webdav", "s3", "gs"))
        if parts.password or token or (parts.query and (parts.scheme != "s3" or "=" in parts.query)):
            raise VidcapError(
                f"{without_secrets(url)} is stored with the run, so it may hold no token, password or query string. "
                "Give credentials in the store's usual environment variables, or in ~/.netrc."
            )


def make_job(
    *,
    demo: bool = False,
    videos: str | None = None,
    captions: Sequence[str] = (),
    columns: Sequence[str] = (),
    where: Sequence[str] = (),
    pool: bool = False,
    features: Sequence[str] = (),
    recipe: str | None = None,
    overrides: Sequence[str] = (),
    experiment: str = DEFAULT_NAME,
    model_name: str = DEFAULT_NAME,
    remote: str | None = None,
    start_from: str | int | None = None,
) -> Job:
    """A job from the options of `vidcap run`. Paths become absolute; the data need not be on this machine."""
    if demo and (videos or captions):
        raise VidcapError("--demo brings its own clips. Leave out --videos and --captions, or leave out --demo.")
    if not (demo or captions or videos):
        raise VidcapError("Give --videos DIR and --captions FILE, or try --demo.")
    files, reading = caption_files(videos, captions, columns, where, pool)
    return Job(
        demo=demo,
        videos=str(Path(videos).absolute()) if videos else None,
        captions=tuple(str(Path(path).absolute()) for path in files),
        reading=reading,
        experiment=experiment,
        model_name=model_name,
        remote=str(Path(remote).absolute()) if remote and "://" not in remote else remote,
        start_from=None if start_from is None else str(start_from),
        recipe=load_recipe(
            recipe or ("quick" if demo else "default"), overrides, named_paths(features), demo or bool(videos)
        ),
    )


def caption_files(
    videos: str | None,
    captions: Sequence[str],
    columns: Sequence[str] = (),
    where: Sequence[str] = (),
    pool: bool = False,
) -> tuple[tuple[str, ...], Reading]:
    """The caption files as they were written, and how to read them. With none, the captions are beside the videos."""
    files, reading = parse_options(captions, columns, where, pool)
    return files or ((str(videos),) if videos else ()), reading


def named_paths(options: Sequence[str]) -> dict[str, str]:
    """The `NAME=PATH` values of `--features`."""
    pairs = [option.partition("=") for option in options]
    for name, equals, path in pairs:
        if not (name and path):
            raise VidcapError(f"--features takes NAME=PATH, such as clip=clip.npz, not '{name}{equals}{path}'.")
    return {name: path for name, _, path in pairs}
