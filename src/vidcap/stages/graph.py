"""The stages after `plan`, in order. Both engines build their graphs from this list.

A stage is the function `run(layout, out, **arguments)` of its module. It sees no setting but its arguments, so its
key follows from them and from the code that it imports.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from vidcap.hardware import number_type
from vidcap.settings.sections import CATEGORY, EVALUATOR, Checks, Gate
from vidcap.stages.helpers.inheritance import INHERITANCE
from vidcap.stages.helpers.outputs import CAPTIONS, CONTENTS, COPIES, CORPUS, HASHES, ITEM, TRAIN_HASHES, TRAINING_DATA
from vidcap.stages.plan import Plan

Arguments = Callable[[Plan, str], dict[str, Any]]  # from the plan, and the feature or generator that it runs for


@dataclass(frozen=True)
class Stage:
    name: str
    module: str
    reads: tuple[object, ...]  # files and folders of earlier stages
    arguments: Arguments
    for_each: Literal["features", "generators"] | None = None
    cached: bool = True  # a stage that looks outside the workspace, or talks to a server, runs every time
    hints: Arguments = lambda plan, item: {}  # arguments that change only how fast it is

    @property
    def after(self) -> list[str]:
        return list(dict.fromkeys(str(read).partition("/")[0] for read in self.reads))

    def items(self, plan: Plan) -> list[str]:
        return list(getattr(plan.job.recipe, self.for_each)) if self.for_each else [""]


def _corpus(plan: Plan, _: str) -> dict[str, Any]:
    recipe = plan.job.recipe
    inputs = {name: recipe.inputs_of(name) for name in recipe.networks}
    return {"features": list(recipe.features), "inputs": inputs, "words": recipe.words, "checks": recipe.validate}


def _training(plan: Plan, item: str) -> dict[str, Any]:
    recipe, name = plan.job.recipe, item or EVALUATOR
    return {
        "name": name,
        "design": recipe.generators.get(name, recipe.evaluator),
        "extractors": {each: plan.extractors[each] for each in recipe.inputs_of(name) if each != CATEGORY},
        "settings": recipe.training if item else recipe.evaluator.training,
        "seed": recipe.seed_for(name),
        "precision": number_type(recipe.precision),
        "goes_on": bool(plan.parent and name in plan.parent.networks),
    }


def _ensemble(plan: Plan, _: str) -> dict[str, Any]:
    return {
        # What cannot change a caption is left out, so that the hash of the model's folder stands for the model.
        "recipe": replace(plan.job.recipe, name="model", validate=Checks(), gate=Gate(), published={}),
        "extractors": plan.extractors,
        "with_category": bool(plan.job.recipe.published),
        "with_meteor": bool(shutil.which("java")),
    }


STAGES = (
    Stage("validate", "validate", ("plan",), lambda plan, _: {"job": plan.job, "parent": plan.parent}, cached=False),
    Stage("codebooks", "codebooks", (HASHES, TRAIN_HASHES), lambda plan, _: {"extractors": plan.extractors}),
    Stage(
        "extract",
        "extract",
        (HASHES, CONTENTS, f"codebooks/{ITEM}"),
        lambda plan, name: {"name": name, "extractor": plan.extractors[name]},
        for_each="features",
        hints=lambda plan, _: {"companions": plan.extractors},
    ),
    Stage(
        "push",
        "push",
        ("codebooks", "extract"),
        lambda plan, _: {"features": list(plan.extractors), "remote": plan.job.remote},
        cached=False,
    ),
    Stage("corpus", "corpus", (CAPTIONS, INHERITANCE, "extract"), _corpus),
    Stage("generator", "train", (TRAINING_DATA,), _training, for_each="generators"),
    Stage(EVALUATOR, "train", (str(TRAINING_DATA).replace(ITEM, EVALUATOR),), _training),
    Stage(
        "ensemble",
        "ensemble",
        (CAPTIONS, HASHES, COPIES, INHERITANCE, "codebooks", "extract", CORPUS, "generator", EVALUATOR),
        _ensemble,
    ),
    Stage("register", "register", ("ensemble", "push"), lambda plan, _: {"plan": plan}, cached=False),
    Stage("promote", "promote", ("register",), lambda plan, _: {"job": plan.job}, cached=False),
)
