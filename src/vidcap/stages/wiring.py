"""Give each stage its settings and folders. Both engines call these, so neither knows a stage's insides."""

import shutil
from dataclasses import replace
from pathlib import Path

from vidcap.errors import VidcapError, nearest
from vidcap.features.extractor import Extractor
from vidcap.hardware import number_type, tune_process
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.stages import extract
from vidcap.stages.layout import Layout
from vidcap.stages.plan import Plan, plan
from vidcap.storage import read_json, write_json

STAGES = (
    "validate",
    "codebooks",
    "extract",
    "push",
    "corpus",
    "generator",
    "evaluator",
    "ensemble",
    "register",
    "promote",
)


def start(job: Job, layout: Layout, launch: str) -> None:
    """Run the `plan` stage. `launch` is a key that stays the same when this pipeline run is retried."""
    say("Running plan.")
    plan(job, launch, layout.state, layout.workspace, layout.output("plan"))
    for stage, names in (("extract", job.recipe.features), ("generator", job.recipe.generators)):
        for folder in layout.output(stage).glob("*"):
            if folder.name not in names:  # from an earlier recipe
                shutil.rmtree(folder, ignore_errors=True)


def data_of(job: Job, layout: Layout) -> tuple[Path | None, list[Path]]:
    if job.demo:
        from vidcap.data.demo import demo_data

        videos, captions = demo_data(layout.demo)
        return videos, [captions]
    return Path(job.videos) if job.videos else None, [Path(path) for path in job.captions]


def extract_shard(layout: Layout, index: int, count: int) -> None:
    tune_process()
    planned = Plan.read(layout.output("plan"))
    precision = number_type(planned.job.recipe.precision)
    extract.fill_share(_extractors(planned, layout, precision), layout.output("validate"), layout.state, index, count)
    write_json(layout.output("shard") / f"{index}.json", precision)


def _shards_precision(layout: Layout) -> str | None:
    """The number type that most shards cached features in. The pod that gathers them may have other hardware."""
    used = sorted(read_json(file) for file in layout.output("shard").glob("[!.]*.json"))
    return max(used, key=used.count, default=None)


def _extractors(plan: Plan, layout: Layout, precision: str | None = None) -> dict[str, Extractor]:
    recipe = replace(plan.job.recipe, precision=precision) if precision else plan.job.recipe  # type: ignore[arg-type]
    return extract.extractors_of(recipe, plan.assets, layout.output("codebooks"))


def run_stage(layout: Layout, stage: str, item: str = "") -> None:
    """Run any stage after `plan`. Each is imported only here, as most need only one of torch, MLflow and DVC."""
    tune_process()
    say(f"Running {stage} ({item})." if item else f"Running {stage}.")
    planned = Plan.read(layout.output("plan"))
    recipe, state, out = planned.job.recipe, layout.state, layout.output(stage, item)
    dataset, features, corpus_folder = layout.output("validate"), layout.output("extract"), layout.output("corpus")
    match stage:
        case "validate":
            from vidcap.stages.validate import validate

            validate(*data_of(planned.job, layout), recipe, state, out)
        case "codebooks":
            from vidcap.stages.codebooks import codebooks

            codebooks(recipe, planned.assets, dataset, state, out)
        case "extract":
            extract.extract(item, _extractors(planned, layout, _shards_precision(layout)), dataset, state, out)
        case "push":
            from vidcap.stages.push import push

            names = ["codebooks", *(f"extract/{name}" for name in recipe.features)]
            push({name: layout.outputs / name for name in names}, planned.job.remote, state, out)
        case "corpus":
            from vidcap.stages.corpus import corpus

            corpus(recipe, _extractors(planned, layout), dataset, features, state, out)
        case "generator" | "evaluator":
            from vidcap.stages.train import train

            train(item or stage, recipe, corpus_folder, features, state, out)
        case "ensemble":
            from vidcap.stages.ensemble import ensemble

            networks = {name: layout.network(name) for name in (*recipe.generators, "evaluator")}
            ensemble(recipe, _extractors(planned, layout), dataset, features, corpus_folder, networks, out)
        case "register":
            from vidcap.stages.register import register

            register(planned, _extractors(planned, layout), layout, out)
        case "promote":
            from vidcap.stages.promote import promote

            promote(planned, layout, out)
        case _:
            raise VidcapError(f"There is no stage '{stage}'. {nearest(stage, STAGES)}")
