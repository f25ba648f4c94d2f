"""The first stage: find and try every weight that the job needs, and write the job down for the later stages."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError
from vidcap.features.assets import CODEBOOKS, Assets
from vidcap.features.extractor import Extractor, Extractors
from vidcap.hardware import backbone_type
from vidcap.recipes.job import Job
from vidcap.recipes.recipe import Recipe
from vidcap.scoring.meteor import check_java
from vidcap.settings.schema import from_plain, to_plain
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import File
from vidcap.stages.helpers.parent import Parent
from vidcap.tracking.runs import run_artifact

_JOB, _LAUNCH = File[Any]("plan", "job.json"), File[dict[str, Any]]("plan", "launch.json")
_PARENT = File[Any]("plan", "parent.json")


@dataclass(frozen=True)
class Plan:
    job: Job
    launch: str  # the key of this pipeline run
    started: int  # milliseconds since 1970
    assets: dict[str, Assets]  # by feature: its weights, or its pinned codebooks
    parent: Parent | None = None

    @classmethod
    def make(cls, job: Job, launch: str, layout: Layout) -> "Plan":
        check_java()
        if parent := None if job.start_from is None else Parent.find(job, layout):
            job = replace(job, recipe=parent.with_codebooks(job.recipe))
        started, assets = int(time.time() * 1000), find_assets(job.recipe, job.recipe.features, layout)
        plan = cls(job, launch, started, assets, parent.matched(job.recipe, assets) if parent else None)
        for generator in job.recipe.generators.values():
            generator.check(plan.extractors, layout.state)
        return plan

    def write(self, draft: Path) -> None:
        assets = {name: [str(found.folder), found.hash, found.revision] for name, found in self.assets.items()}
        _JOB.write(draft, to_plain(self.job))
        _LAUNCH.write(draft, {"launch": self.launch, "started": self.started, "assets": assets})
        if self.parent:
            _PARENT.write(draft, to_plain(self.parent))

    @classmethod
    def read(cls, layout: Layout) -> "Plan":
        stored = _LAUNCH.read(layout)
        assets = {name: Assets(Path(path), *rest) for name, (path, *rest) in stored.pop("assets").items()}
        parent = from_plain(Parent, _PARENT.read(layout)) if _PARENT.path(layout).exists() else None
        return cls(from_plain(Job, _JOB.read(layout)), assets=assets, parent=parent, **stored)

    @cached_property
    def extractors(self) -> Extractors:
        """In this machine's number type. They lack the codebooks that are still to be fitted."""
        recipe = self.job.recipe
        return {
            name: Extractor(feature, self.assets.get(name), recipe.decoder, backbone_type(recipe.precision))
            for name, feature in recipe.features.items()
        }


def find_assets(recipe: Recipe, names: Iterable[str], layout: Layout) -> dict[str, Assets]:
    """These features' weights and pinned codebooks. One error lists all that are missing or wrong."""
    assets, problems = {}, []
    for name in (name for name in names if recipe.features[name].NEEDS_VIDEO or name in recipe.text_inputs):
        try:
            if found := _assets_of(recipe, name, layout):
                assets[name] = found
        except VidcapError as error:
            problems.append(f"features.{name}: {error}")
    if problems:
        advice = "Change a feature with --set features.NAME.weights=PATH or --set features.NAME.backbone=NAME."
        raise VidcapError("\n".join([*problems, advice]))
    return assets


def _assets_of(recipe: Recipe, name: str, layout: Layout) -> Assets | None:
    """A source such as runs:/ID stands for the codebooks that this feature had in that run."""
    feature, local = recipe.features[name], dict[str, Any]()
    with ExitStack() as stack:
        for setting, source in feature.sources().items():
            if source.startswith("runs:/"):
                file = run_artifact(layout.workspace, source.removeprefix("runs:/"), f"codebooks/{name}/{CODEBOOKS}")
                local[setting] = str(stack.enter_context(file))
        return replace(feature, **local).find_assets(layout.state, recipe.precision)
