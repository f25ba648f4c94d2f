"""Record the run in MLflow, from the outputs of all stages whether they ran or were skipped, and register its model."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vidcap.settings.schema import to_plain
from vidcap.settings.sections import ENSEMBLE, UNTUNED
from vidcap.software import code_hash
from vidcap.stages.codebooks import with_codebooks
from vidcap.stages.graph import STAGES
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.storage import FORMAT, digest, publishing, write_json
from vidcap.tracking import packaging
from vidcap.tracking.data_changes import DATA, UsedClip
from vidcap.tracking.evaluation import EVALUATION
from vidcap.tracking.naming import run_name
from vidcap.tracking.records import Point, RunWriter
from vidcap.tracking.registry import SYNTHETIC, registry
from vidcap.tracking.runs import open_run

_CANDIDATES_SHOWN = 10


def run(layout: Layout, out: Path, plan: Plan) -> None:
    job, scores, analysis = plan.job, outputs.SCORES.read(layout), outputs.ANALYSIS.read(layout)
    experiment, run_id = open_run(layout.workspace, job.experiment, plan.launch)
    with registry(layout.workspace, job.model_name) as models, publishing(out, "registration") as draft:
        writer = RunWriter(models.client, experiment, run_id, plan.started)
        _record_run(writer, plan, layout, scores, analysis)
        for name in job.recipe.networks:
            _record_model(writer.child(name), name, plan, layout, scores)
        _record_candidates(writer, list(job.recipe.generators), analysis["candidates"])

        evaluation, paths = outputs.EVALUATION.read(layout), outputs.PATHS.read(layout)
        evaluation["paths"] = {clip["id"]: paths[clip["id"]] for clip in evaluation["val"] if paths}
        evaluation |= {"format": FORMAT, "gate": to_plain(job.recipe.gate), "features": str(layout.output("extract"))}
        write_json(draft / EVALUATION, evaluation)
        predictions = [outputs.PREDICTIONS.path(layout, split) for split in ("val", "test")]
        for file in (draft / EVALUATION, outputs.SCORES.path(layout), *predictions):
            models.client.log_artifact(run_id, str(file))
        models.client.log_dict(run_id, {"format": FORMAT, "clips": used_clips(layout)}, DATA)
        models.client.log_dict(run_id, _as_run(plan), "recipe.json")
        models.client.log_dict(run_id, dict(outputs.REPORT.read(layout)), "validation.json")
        models.client.log_artifacts(run_id, str(layout.output("push")), "dvc")
        models.client.log_artifacts(run_id, str(layout.output("codebooks")), "codebooks")

        model, extractors = layout.output("ensemble", outputs.MODEL), with_codebooks(layout, plan.extractors)
        number = packaging.register(models, run_id, model, extractors, scores, layout.state)
        models.client.set_tag(run_id, "version", str(number))
        outputs.REGISTRATION.write(draft, {"run_id": run_id, "version": number})


def used_clips(layout: Layout) -> dict[str, UsedClip]:
    """The clips that were not set aside."""
    annotated, hashes = outputs.CAPTIONS.read(layout)["clips"], outputs.HASHES.read(layout)
    used = (clip for ids in outputs.CORPUS.read(layout)["splits"].values() for clip in ids)
    return {clip: UsedClip(**annotated[clip], hash=hashes[clip]) for clip in used}


def _as_run(plan: Plan) -> dict[str, Any]:
    """The recipe with the commit of each hub model, so that it gives the same weights again."""
    plain: dict[str, Any] = to_plain(plan.job.recipe)
    for name, assets in plan.assets.items():
        if assets.revision:
            plain["features"][name]["revision"] = assets.revision
    return plain


def _record_run(run: RunWriter, plan: Plan, layout: Layout, scores: dict[str, Any], analysis: dict[str, Any]) -> None:
    job, corpus = plan.job, outputs.CORPUS.read(layout)
    hashes, annotated = outputs.HASHES.read(layout), outputs.CAPTIONS.read(layout)
    splits = {
        split: (digest([[clip, hashes[clip], annotated["clips"][clip]] for clip in ids]), len(ids))
        for split, ids in corpus["splits"].items()
    }
    name = SYNTHETIC if job.demo else "/".join(Path(job.captions[0]).with_suffix("").parts[-2:])
    settings = _as_run(plan)
    del settings["published"]
    settings["recipe"] = settings.pop("name")
    if plan.parent:
        settings["start_from"] = plan.parent.uri
    settings["data"] = {
        "name": name,
        "fingerprint": digest(splits)[:16],
        **{f"{split}_clips": size for split, (_, size) in splits.items()},
        "excluded_clips": annotated["excluded"] + len(corpus["excluded"]),
        "vocabulary": len(corpus["vocabulary"]),
    }
    settings["code"] = {
        "version": version("vidcap"),
        "fingerprint": code_hash("vidcap.stages.wiring", *(f"vidcap.stages.{stage.module}" for stage in STAGES))[:16],
    }
    pointers = outputs.POINTERS.read(layout)["pointers"]
    tags = {f"dvc.{name.removeprefix('extract/')}": pointer["md5"] for name, pointer in pointers.items()}
    tags["mlflow.runName"] = run_name(run.client, run.experiment, run.run_id, job)
    tags["mlflow.source.name"] = "vidcap"
    extra = [
        ("val_CIDEr_best_possible", analysis["oracle"]["CIDEr"], 0),
        ("val_CIDEr_fixed_sentence", analysis["baseline"]["CIDEr"], 0),
    ]
    for split, systems in scores.items():
        untuned = (metrics["CIDEr"] for system, metrics in systems.items() if system.endswith(f" {UNTUNED}"))
        extra.append((f"{split}_CIDEr_{UNTUNED}", next(untuned, None), 0))
    run.write(settings, [*_score_points(scores, ENSEMBLE), *extra], tags)
    run.datasets(name, job.captions[0] if job.captions else "synthetic", splits)


def _record_model(run: RunWriter, name: str, plan: Plan, layout: Layout, scores: dict[str, Any]) -> None:
    recipe = plan.job.recipe
    log = outputs.training_log(layout, name)
    settings = to_plain(recipe.generators.get(name, recipe.evaluator))
    settings.setdefault("training", to_plain(recipe.training))
    curves = [(key, value, epoch) for key, values in log["curves"].items() for epoch, value in enumerate(values, 1)]
    points = [*curves, *((key, value, 0) for key, value in log["results"].items()), *_score_points(scores, name)]
    run.write({"model": name, "seed": recipe.seed, **settings}, points, {})
    run.client.set_terminated(run.run_id)


def _score_points(scores: dict[str, Any], system: str) -> Iterator[Point]:
    """Under the same names for every system of every recipe, so that any two runs compare."""
    for split, systems in scores.items():
        for metric, value in systems.get(system, {}).items():
            yield f"{split}_{metric}", value, 0


def _record_candidates(run: RunWriter, generators: list[str], clips: list[dict[str, Any]]) -> None:
    def describe(candidate: dict[str, Any]) -> str:
        return f"{candidate['score']:.3f} {candidate['caption']} ({', '.join(candidate['sources'])})"

    rows = [
        [
            clip["id"],
            clip["candidates"][0]["caption"],
            round(clip["CIDEr"], 3),
            *(clip["by_generator"][name] for name in generators),
            "\n".join(map(describe, clip["candidates"][:_CANDIDATES_SHOWN])),
            len(clip["candidates"]),
        ]
        for clip in clips
    ]
    columns = ["clip", "picked", "CIDEr", *(f"by {name}" for name in generators), "best candidates", "pool size"]
    run.table("candidates.json", columns, rows)
