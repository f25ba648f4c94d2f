"""The registered model that `--start-from` names: which of its networks go on, and which clips it has learnt."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vidcap import bundle
from vidcap.errors import VidcapError
from vidcap.features.assets import Assets
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.recipes.recipe import Recipe
from vidcap.settings.sections import CATEGORY
from vidcap.stages.helpers.inheritance import PARENT
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import File
from vidcap.tracking.evaluation import EVALUATION
from vidcap.tracking.locate import fetch, registered_as
from vidcap.tracking.registry import registry
from vidcap.tracking.runs import run_artifact

PARENT_EVALUATION = File[dict[str, Any]]("plan", f"{PARENT}/{EVALUATION}")


@dataclass(frozen=True, kw_only=True)
class Parent:
    uri: str  # of its version, whichever alias named it
    run_id: str
    folder: str
    fingerprint: str
    words: tuple[str, ...]
    sizes: dict[str, int]
    networks: tuple[str, ...] = ()  # those that go on

    @classmethod
    def find(cls, job: Job, layout: Layout) -> "Parent":
        if not (registered := registered_as(str(job.start_from), job.model_name)):
            raise VidcapError(
                f"--start-from takes an alias, a version or a models:/ URI, not '{job.start_from}'. "
                "The clips that a model was trained on are listed in its run."
            )
        try:
            with registry(layout.workspace, registered[0]) as models:
                version = models.resolve(registered[1])
                folder, run_id = fetch(models, version), models.version(version).run_id
            if not run_id:
                raise VidcapError(f"Version {version} does not come from a vidcap run.")
        except VidcapError as error:
            advice = "To train from the beginning, leave out --start-from."
            raise VidcapError(f"Cannot start from '{job.start_from}': {error}\n{advice}") from error
        card = bundle.Card.read(folder)
        return cls(
            uri=f"models:/{registered[0]}/{version}",
            run_id=run_id,
            folder=str(folder),
            fingerprint=bundle.fingerprint(folder),
            words=card.words,
            sizes=card.sizes,
        )

    def with_codebooks(self, recipe: Recipe) -> Recipe:
        """Pin the parent's codebooks, since its networks could not read the histograms of newly fitted ones."""
        theirs, features = bundle.Card.read(Path(self.folder)).recipe.features, dict[str, Any](recipe.features)
        for name, feature in features.items():
            if feature.fitting_key([], recipe.decoder) and feature.portable() == theirs.get(name):
                features[name] = replace(feature, codebooks=f"runs:/{self.run_id}")
        return replace(recipe, features=features)

    def matched(self, recipe: Recipe, assets: Mapping[str, Assets]) -> "Parent":
        """With the networks that have the same name, design and features in this recipe. There must be one."""
        card = bundle.Card.read(Path(self.folder))

        def same_feature(name: str) -> bool:
            feature, theirs = recipe.features[name], card.recipe.features[name]
            if not feature.NEEDS_VIDEO:  # its arrays are compared once they have been read
                return not theirs.NEEDS_VIDEO
            weights = assets[name].hash if name in assets else None
            return feature.portable() == theirs and weights == card.assets.get(name)

        def obstacle(name: str) -> str | None:
            if name not in card.recipe.networks:
                return "has no network of that name"
            ours, theirs = (each.generators.get(name, each.evaluator) for each in (recipe, card.recipe))
            if not ours.goes_on_from(theirs):
                return "has another design under that name, or a kind that cannot go on"
            others = [each for each in ours.inputs if each != CATEGORY and not same_feature(each)]
            return f"has other settings or weights for the feature '{others[0]}'" if others else None

        obstacles = {name: obstacle(name) for name in recipe.networks}
        lines = [f"'{name}' starts afresh: {self.uri} {why}." for name, why in obstacles.items() if why]
        if not (networks := tuple(name for name, why in obstacles.items() if not why)):
            advice = "Give the --recipe and --set options that it was trained with, or leave out --start-from."
            raise VidcapError("\n".join([f"No network can go on from {self.uri}.", *lines, advice]))
        say("\n".join([f"Starting from {self.uri}: {', '.join(networks)}.", *lines]))
        return replace(self, networks=networks)

    def copy_to(self, draft: Path, workspace: Path) -> None:
        """Later stages read this copy, so they need neither MLflow nor the version."""
        for name in self.networks:
            shutil.copytree(Path(self.folder, "networks", name), draft / PARENT / name)
        with run_artifact(workspace, self.run_id, EVALUATION) as file:
            shutil.copyfile(file, draft / PARENT_EVALUATION.name)
