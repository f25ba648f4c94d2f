"""From a recipe's name or file, with the user's changes, to checked settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from vidcap.errors import VidcapError, nearest
from vidcap.features.extractor import Feature
from vidcap.features.kinds import Precomputed
from vidcap.models.generators.base import Generator
from vidcap.progress import say
from vidcap.recipes.recipe import Recipe
from vidcap.settings.schema import from_plain, to_plain
from vidcap.settings.sections import CATEGORY, EVALUATOR

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def load_recipe(
    source: str, overrides: Sequence[str] = (), precomputed: Mapping[str, str] | None = None, has_videos: bool = True
) -> Recipe:
    """`overrides` are `key=value` lines; `precomputed` maps feature names to files that stand in for them."""
    plain = _read(source)
    for name, path in (precomputed or {}).items():
        replaced = plain.setdefault("features", {}).get(name, {})
        text_encoder = {key: replaced[key] for key in ("backbone", "weights", "revision") if key in replaced}
        plain["features"][name] = {"kind": Precomputed.kind, "path": str(Path(path).absolute()), **text_encoder}
    for override in overrides:
        plain = _overridden(plain, override)
    _anchor_paths(plain, Path.cwd())
    recipe = from_plain(Recipe, plain)
    if not has_videos:
        recipe = _without_extraction(recipe)
    if unread := [name for name in precomputed or {} if name not in _read_features(recipe)]:
        raise VidcapError(
            f"No model of the recipe reads the feature '{unread[0]}'. Name it after a feature that it replaces "
            f"({', '.join(_read_features(recipe))}), or add it to a generator with --set."
        )
    return recipe


def with_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with new values for some of the keys that `--set` takes."""
    plain = to_plain(recipe)
    for key, value in settings.items():
        plain = _with_setting(plain, key, value)
    return from_plain(Recipe, plain)


def _read(source: str, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = BUILT_IN.get(source, Path(source)).absolute()
    if not path.is_file():
        raise VidcapError(f"'{source}' is neither a recipe file nor a built-in recipe. {nearest(source, BUILT_IN)}")
    if path.resolve() in seen:
        raise VidcapError(f"The recipe {path} extends itself.")
    plain = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(plain, dict):
        raise VidcapError(f"{path} must hold a mapping of settings.")
    _anchor_paths(plain, path.parent)
    plain.setdefault("name", path.stem)
    if base := str(plain.pop("extends", "")):
        return _merge(_read(base if base in BUILT_IN else str(path.parent / base), (*seen, path.resolve())), plain)
    return plain


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise VidcapError(f"{where} is not valid YAML: {error}") from error


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` laid over `base`. A null removes a key, and an entry of another kind starts afresh."""
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if value is None and key in merged:
            del merged[key]
        elif isinstance(value, dict) and isinstance(old, dict) and value.get("kind") in _kinds(old):
            merged[key] = _merge(old, value)
        else:
            merged[key] = value
    return merged


def _kinds(entry: dict[str, Any]) -> tuple[Any, ...]:
    """The values of `kind` that leave a feature or generator what it is."""
    return (None, entry["kind"]) if "kind" in entry else (None, Feature.kind, Generator.kind)


def _overridden(plain: dict[str, Any], override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise VidcapError(f"--set takes key=value, such as seed=1, not '{override}'.")
    return _with_setting(plain, key, parse_yaml(text, f"The value of --set {key}"))


def _with_setting(plain: dict[str, Any], key: str, change: Any) -> dict[str, Any]:
    for part in reversed(key.strip().split(".")):
        change = {part: change}
    return _merge(plain, change)


def _anchor_paths(plain: dict[str, Any], folder: Path) -> None:
    """Make relative paths absolute, since stages run elsewhere. URLs and run ids name no file here, and stay."""
    features = plain.get("features")
    keys = {key for kind in Feature.kinds.values() for key in kind.SOURCES} - {"revision"}
    for feature in features.values() if isinstance(features, dict) else ():
        for key in keys if isinstance(feature, dict) else ():
            if isinstance(value := feature.get(key), str) and (folder / Path(value).expanduser()).exists():
                feature[key] = str(folder / Path(value).expanduser())


def _read_features(recipe: Recipe) -> list[str]:
    return [name for name in recipe.features if any(name in recipe.inputs_of(each) for each in recipe.networks)]


def _without_extraction(recipe: Recipe) -> Recipe:
    """Leave out the features that need videos. An input that loses all of its features takes the given ones."""
    given = {name: item for name, item in recipe.features.items() if not item.NEEDS_VIDEO}
    if not given:
        raise VidcapError("Give --videos DIR, or precomputed arrays with --features NAME=PATH, or try --demo.")
    lost = [name for name in recipe.features if name not in given]
    able = {name: item for name, item in recipe.generators.items() if not item.FEATURE_KIND}
    if unable := [name for name in recipe.generators if name not in able]:
        if not able:
            raise VidcapError(f"The generator '{unable[0]}' needs videos. Give --videos DIR, or use --recipe lstm.")
        say(
            f"No videos, so '{unable[0]}' cannot run, and the run falls back to the LSTMs ({', '.join(able)}). "
            "They need thousands of captions to write well."
        )
    if replaced := [name for name in lost if any(name in recipe.inputs_of(each) for each in (*able, EVALUATOR))]:
        say(f"No videos, so the models read {', '.join(given)} in place of {', '.join(replaced)}.")

    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        left = tuple(name for name in names if name not in lost)
        return left if left == names or set(left) - {CATEGORY} else (*given, *left)

    def moved(item: Generator) -> Generator:
        changes: dict[str, Any] = {key: kept(getattr(item, key)) for key in item.INPUTS}
        # The given features have no text encoder in place of a lost one.
        changes |= {key: tuple(name for name in getattr(item, key) if name in given) for key in item.TEXT_INPUTS}
        return replace(item, **changes)

    generators = {name: moved(item) for name, item in able.items()}
    evaluator = replace(recipe.evaluator, inputs=kept(recipe.evaluator.inputs))
    pool = replace(recipe.pool, generators=tuple(name for name in recipe.pool.generators if name in able), match=())
    return replace(recipe, features=given, generators=generators, evaluator=evaluator, pool=pool)
