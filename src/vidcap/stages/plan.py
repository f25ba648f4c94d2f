"""The first stage: find every weight that the job needs, and write down what each later stage depends on."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError
from vidcap.features.backbones.weights import LIBRARIES, MEMO, Assets, find_weights
from vidcap.features.codebooks import CodebookStore
from vidcap.features.extractor import Extractor, portable
from vidcap.features.precomputed import content_hash
from vidcap.hardware import number_type
from vidcap.memo import HASHES, Memo
from vidcap.recipes.job import Job
from vidcap.recipes.schema import from_plain, to_plain
from vidcap.recipes.settings import Precomputed, Recipe, Trajectories
from vidcap.scoring.meteor import check_java
from vidcap.software import code_hash, installed_versions
from vidcap.storage import digest, opened, publishing, read_json, write_json


@dataclass(frozen=True)
class Plan:
    job: Job
    launch: str  # the key of this pipeline run
    started: int  # milliseconds since 1970
    assets: dict[str, Assets]  # by feature: its weights, or its pinned codebooks

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        stored = read_json(opened(folder, "plan") / "launch.json")
        assets = {name: Assets(Path(path), *rest) for name, (path, *rest) in stored.pop("assets").items()}
        return cls(from_plain(Job, read_json(folder / "job.json")), assets=assets, **stored)


def plan(job: Job, launch: str, state: Path, workspace: Path, out: Path) -> None:
    check_java()
    assets = find_assets(job.recipe, job.recipe.features, state, workspace)
    with publishing(out, "plan") as draft:
        write_json(draft / "job.json", to_plain(job))
        places = {name: [str(found.folder), found.hash, found.revision] for name, found in assets.items()}
        write_json(draft / "launch.json", {"launch": launch, "started": int(time.time() * 1000), "assets": places})
        for name, key in _keys(job.recipe, assets, Memo(state / HASHES)).items():
            write_json(draft / "keys" / f"{name}.json", to_plain(key))


def _keys(recipe: Recipe, assets: dict[str, Assets], hashes: Memo) -> dict[str, Any]:
    """For each stage, all that it depends on besides earlier outputs. An engine reruns it when this changes."""
    contents = {name: found.hash for name, found in assets.items()}
    precision, extraction = number_type(recipe.precision), code_hash("stages.extract")
    features = {}
    for name, settings in recipe.features.items():
        source = content_hash(Path(settings.path), hashes) if isinstance(settings, Precomputed) else None
        features[name] = [extraction, portable(settings), contents.get(name), source, recipe.decoder, precision]
    motion = {name: features[name] for name, item in recipe.features.items() if isinstance(item, Trajectories)}
    models = [recipe.seed, precision, recipe.words, recipe.generators, recipe.training, recipe.evaluator]
    matched = [features[name] for name in recipe.matched]
    return {
        **{f"extract-{name}": key for name, key in features.items()},
        "codebooks": [code_hash("stages.codebooks"), motion, list(recipe.features)],
        "corpus": [code_hash("stages.corpus", "stages.train"), recipe.validate.max_excluded, models, matched],
        "ensemble": [
            code_hash("stages.ensemble"),
            features,
            models,
            recipe.precision,  # the model keeps `auto` as it is
            recipe.pool,
            bool(recipe.published),
            bool(shutil.which("java")),
        ],
    }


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
    assets = find_weights(settings.backbone, settings.weights, state, settings.revision)

    def check() -> bool:
        from vidcap.features.embedding import backbone_of, check_backbone

        extractor = Extractor(settings, assets, recipe.decoder, recipe.precision)
        return bool(backbone_of(extractor)) if isinstance(settings, Precomputed) else check_backbone(extractor)

    software = [code_hash("features.embedding"), installed_versions(LIBRARIES)]
    Memo(state / MEMO).remember(digest([settings.kind, settings.backbone, assets.hash, software]), check)
    return assets


def _pinned(source: str, name: str, state: Path, workspace: Path) -> Assets:
    if not source.startswith("runs:/"):
        return CodebookStore(state).add(Path(source))
    from vidcap.tracking.runs import run_artifact

    with run_artifact(workspace, source.removeprefix("runs:/"), f"codebooks/{name}/codebooks.safetensors") as file:
        return CodebookStore(state).add(file)
