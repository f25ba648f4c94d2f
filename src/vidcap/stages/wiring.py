"""Run the stages of the graph, and derive their keys. Both engines call these functions."""

import shutil
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

from vidcap.errors import VidcapError, nearest
from vidcap.features.assets import Assets
from vidcap.features.extractor import Feature
from vidcap.hardware import tune_process
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.software import code_hash
from vidcap.stages.extract import fill_shard
from vidcap.stages.graph import STAGES, Stage
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import ITEM, File
from vidcap.stages.plan import Plan
from vidcap.storage import publishing


def start(job: Job, layout: Layout, launch: str) -> None:
    """Run the `plan` stage. `launch` is a key that stays the same when this pipeline run is retried."""
    say("Running plan.")
    plan = Plan.make(job, launch, layout)
    with publishing(layout.output("plan"), "plan") as draft:
        plan.write(draft)
        if plan.parent:
            plan.parent.copy_to(draft, layout.workspace)
        for stage in (stage for stage in STAGES if stage.cached):
            for item in stage.items(plan):
                key_file(stage).write(draft, key_of(stage, plan, item), item)
    for stage in (stage for stage in STAGES if stage.for_each):
        for folder in layout.output(stage.name).glob("*"):
            if folder.name not in stage.items(plan):  # it is from an earlier recipe
                shutil.rmtree(folder, ignore_errors=True)


def key_file(stage: Stage) -> File[Any]:
    return File("plan", f"keys/{stage.name}-{ITEM}.json" if stage.for_each else f"keys/{stage.name}.json")


def key_of(stage: Stage, plan: Plan, item: str) -> dict[str, Any]:
    """The stage's arguments, and a hash of its code and of the code of their classes."""
    modules = {f"vidcap.stages.{stage.module}"}

    def plain(value: Any) -> Any:
        if isinstance(value, Assets):
            return value.hash
        if is_dataclass(value):
            modules.add(type(value).__module__)
            value = value.portable() if isinstance(value, Feature) else value
            return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        return [plain(each) for each in value] if isinstance(value, list | tuple) else value

    return {"arguments": plain(stage.arguments(plan, item)), "code": code_hash(*modules)}


def run_stage(layout: Layout, name: str, item: str = "") -> None:
    """Run any stage after `plan`. Each is imported only here, as most need only one of torch, MLflow and DVC."""
    stages = {stage.name: stage for stage in STAGES}
    if name not in stages:
        raise VidcapError(f"There is no stage '{name}'. {nearest(name, stages)}")
    tune_process()
    say(f"Running {name} ({item})." if item else f"Running {name}.")
    stage, plan = stages[name], Plan.read(layout)
    run = import_module(f"vidcap.stages.{stage.module}").run
    run(layout, layout.output(name, item), **stage.arguments(plan, item), **stage.hints(plan, item))


def extract_shard(layout: Layout, index: int, count: int) -> None:
    tune_process()
    fill_shard(layout, Plan.read(layout).extractors, index, count)
