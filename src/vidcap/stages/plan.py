"""The first stage: find every weight that the job needs, and write down what each later stage depends on."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError
from vidcap.features.backbones.weights import MEMO, Assets, family_of, find_weights
from vidcap.features.codebooks import CodebookStore
from vidcap.features.extractor import Extractor, portable
from vidcap.features.precomputed import content_hash
from vidcap.memo import HASHES, Memo
from vidcap.recipes.job import Job
from vidcap.recipes.schema import from_plain, to_plain
from vidcap.recipes.settings import Precomputed, Recipe, Segments, Trajectories
from vidcap.software import source_hash
from vidcap.storage import digest, opened, publishing, read_json, write_json

# The code that each stage's output depends on, besides the stage's own module.
_CODE = {
    "validate": ("data", "features/precomputed.py", "stages/expectations.py"),
    "codebooks": ("data", "features"),
    "extract": ("data", "features"),
    "lexicon": ("features/backbones", "features/embedding.py", "models/word_match.py"),
    "corpus": ("data/text.py", "models/vocabulary.py", "stages/lexicon.py"),
    "train": ("models", "scoring/cider.py", "scoring/ngrams.py"),
    "ensemble": ("bundle.py", "captioner.py", "data/text.py", "features", "models", "scoring", "stages/analysis.py"),
}


@dataclass(frozen=True)
class Plan:
    job: Job
    launch: str  # the key of this pipeline run
    started: int  # milliseconds since 1970
    assets: dict[str, Assets]  # by feature: its weights, or its pinned codebooks

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        stored = read_json(opened(folder, "plan") / "launch.json")
        assets = {name: Assets(Path(path), content) for name, (path, content) in stored.pop("assets").items()}
        return cls(from_plain(Job, read_json(folder / "job.json")), assets=assets, **stored)


def plan(job: Job, launch: str, state: Path, workspace: Path, out: Path) -> None:
    assets = find_assets(job.recipe, job.recipe.features, state, workspace)
    with publishing(out, "plan") as draft:
        write_json(draft / "job.json", to_plain(job))
        places = {name: [str(found.folder), found.hash] for name, found in assets.items()}
        write_json(draft / "launch.json", {"launch": launch, "started": int(time.time() * 1000), "assets": places})
        for name, key in _keys(job.recipe, assets, Memo(state / HASHES)).items():
            write_json(draft / "keys" / f"{name}.json", to_plain(key))


def code_fingerprint(stage: str) -> str:
    return source_hash(f"stages/{stage}.py", *_CODE[stage])


def package_fingerprint() -> str:
    return source_hash(".")


def _keys(recipe: Recipe, assets: dict[str, Assets], hashes: Memo) -> dict[str, Any]:
    """For each stage, all that it depends on besides earlier outputs. An engine reruns it when this changes."""
    contents = {name: found.hash for name, found in assets.items()}
    keys: dict[str, Any] = {}
    for name, settings in recipe.features.items():
        source = content_hash(Path(settings.path), hashes) if isinstance(settings, Precomputed) else None
        identity = [portable(settings), contents.get(name), source, recipe.decoder, recipe.precision]
        keys[f"extract-{name}"] = [code_fingerprint("extract"), identity]
    motion = {name: keys[f"extract-{name}"] for name, item in recipe.features.items() if isinstance(item, Trajectories)}
    keys["codebooks"] = [code_fingerprint("codebooks"), motion, list(recipe.features)]
    models = [recipe.seed, recipe.precision, recipe.words, recipe.generators, recipe.training, recipe.evaluator]
    features = {name: keys[f"extract-{name}"] for name in recipe.features}
    code = [code_fingerprint(part) for part in ("corpus", "lexicon", "train")]
    keys["corpus"] = [code, recipe.validate.max_excluded, models, [features[name] for name in recipe.matched]]
    keys["ensemble"] = [
        code_fingerprint("ensemble"),
        features,
        models,
        recipe.pool,
        bool(recipe.published),
        bool(shutil.which("java")),
    ]
    return keys


def find_assets(recipe: Recipe, names: Iterable[str], state: Path, workspace: Path) -> dict[str, Assets]:
    """These features' weights and pinned codebooks. One error lists all that are missing or wrong."""
    assets, problems = {}, []
    for name in names:
        try:
            if found := _assets_of(recipe, name, state, workspace):
                assets[name] = found
        except VidcapError as error:
            problems.append(f"features.{name}: {error}")
    if problems:
        advice = "Change a feature with --set features.NAME.weights=PATH or --set features.NAME.backbone=NAME."
        raise VidcapError("\n".join([*problems, advice]))
    return assets


def _assets_of(recipe: Recipe, name: str, state: Path, workspace: Path) -> Assets | None:
    settings = recipe.features[name]
    if isinstance(settings, Trajectories):
        return _pinned(settings.codebooks, name, state, workspace) if settings.codebooks else None
    if not settings.backbone or (isinstance(settings, Precomputed) and name not in recipe.matched):
        return None
    assets = find_weights(settings.backbone, settings.weights, state)
    sure_to_fit = family_of(settings.backbone) in ("timm", "open_clip") and not isinstance(settings, Segments)
    if settings.weights or not sure_to_fit:

        def loads() -> bool:
            from vidcap.features.embedding import backbone_of

            return bool(backbone_of(Extractor(settings, assets, recipe.decoder, recipe.precision)))

        key = digest([settings.kind, settings.backbone, assets.hash, version("torch")])
        Memo(state / MEMO).remember(key, loads)
    return assets


def _pinned(source: str, name: str, state: Path, workspace: Path) -> Assets:
    if not source.startswith("runs:/"):
        return CodebookStore(state).add(Path(source))
    from vidcap.tracking.runs import run_artifact

    with run_artifact(workspace, source.removeprefix("runs:/"), f"codebooks/{name}/codebooks.safetensors") as file:
        return CodebookStore(state).add(file)
