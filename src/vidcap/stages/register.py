"""Record the run in MLflow, from the outputs of all stages whether they ran or were skipped, and register its model."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vidcap.features.extractor import Extractor
from vidcap.recipes.schema import to_plain
from vidcap.recipes.settings import ENSEMBLE
from vidcap.software import code_hash
from vidcap.stages.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.stages.push import POINTERS
from vidcap.storage import FORMAT, digest, opened, publishing, read_json, write_json
from vidcap.tracking import packaging
from vidcap.tracking.evaluation import EVALUATION
from vidcap.tracking.records import Point, RunWriter
from vidcap.tracking.registry import SYNTHETIC, registry
from vidcap.tracking.runs import open_run

_CANDIDATES_SHOWN = 10


def register(plan: Plan, extractors: Mapping[str, Extractor], layout: Layout, out: Path) -> None:
    job, results = plan.job, opened(layout.output("ensemble"), "ensemble")
    scores, analysis = read_json(results / "scores.json"), read_json(results / "analysis.json")
    experiment, run_id = open_run(layout.workspace, job.experiment, plan.launch)
    with registry(layout.workspace, job.model_name) as models, publishing(out, "registration") as draft:
        run = RunWriter(models.client, experiment, run_id, plan.started)
        _record_run(run, plan, layout, scores, analysis)
        for name in (*job.recipe.generators, "evaluator"):
            _record_model(run.child(name), name, plan, layout, scores)
        _record_candidates(run, list(job.recipe.generators), analysis["candidates"])

        evaluation, paths = read_json(results / EVALUATION), read_json(layout.output("validate") / "paths.json")
        evaluation["paths"] = {clip["id"]: paths[clip["id"]] for clip in evaluation["val"] if paths}
        evaluation |= {"format": FORMAT, "gate": to_plain(job.recipe.gate), "features": str(layout.output("extract"))}
        write_json(draft / EVALUATION, evaluation)
        files = [
            draft / EVALUATION,
            results / "scores.json",
            results / "captions_val.json",
            results / "captions_test.json",
        ]
        for file in files:
            models.client.log_artifact(run_id, str(file))
        models.client.log_dict(run_id, _as_run(plan), "recipe.json")
        models.client.log_dict(run_id, read_json(layout.output("validate") / "report.json"), "validation.json")
        models.client.log_artifacts(run_id, str(layout.output("push")), "dvc")
        models.client.log_artifacts(run_id, str(layout.output("codebooks")), "codebooks")

        number = packaging.register(models, run_id, results / "model", extractors, scores, layout.state)
        models.client.set_tag(run_id, "version", str(number))
        write_json(draft / "registration.json", {"run_id": run_id, "version": number})


def _as_run(plan: Plan) -> dict[str, Any]:
    """The recipe with the commit of each hub model, so that it gives the same weights again."""
    plain: dict[str, Any] = to_plain(plan.job.recipe)
    for name, assets in plan.assets.items():
        if assets.revision:
            plain["features"][name]["revision"] = assets.revision
    return plain


def _record_run(run: RunWriter, plan: Plan, layout: Layout, scores: dict[str, Any], analysis: dict[str, Any]) -> None:
    job, dataset = plan.job, layout.output("validate")
    hashes, annotated = read_json(dataset / "hashes.json"), read_json(dataset / "captions.json")
    corpus = read_json(layout.output("corpus") / "corpus.json")
    splits = {
        split: (digest([[clip, hashes[clip], annotated["clips"][clip]] for clip in ids]), len(ids))
        for split, ids in corpus["splits"].items()
    }
    name = SYNTHETIC if job.demo else "/".join(Path(job.captions[0]).with_suffix("").parts[-2:])
    settings = _as_run(plan)
    del settings["published"]
    settings["recipe"] = settings.pop("name")
    settings["data"] = {
        "name": name,
        "fingerprint": digest(splits)[:16],
        **{f"{split}_clips": size for split, (_, size) in splits.items()},
        "excluded_clips": annotated["excluded"] + len(corpus["excluded"]),
        "vocabulary": len(corpus["vocabulary"]),
    }
    settings["code"] = {"version": version("vidcap"), "fingerprint": code_hash("stages.wiring")[:16]}
    pointers = read_json(layout.output("push") / POINTERS)["pointers"]
    tags = {f"dvc.{name.removeprefix('extract/')}": pointer["md5"] for name, pointer in pointers.items()}
    tags["mlflow.runName"] = f"{job.recipe.name}, seed {job.recipe.seed}, {name} ({run.run_id[:4]})"
    tags["mlflow.source.name"] = "vidcap"
    extra = [
        ("val_CIDEr_best_possible", analysis["oracle"]["CIDEr"], 0),
        ("val_CIDEr_fixed_sentence", analysis["baseline"]["CIDEr"], 0),
    ]
    run.write(settings, [*_score_points(scores, ENSEMBLE), *extra], tags)
    run.datasets(name, job.captions[0] if job.captions else "synthetic", splits)


def _record_model(run: RunWriter, name: str, plan: Plan, layout: Layout, scores: dict[str, Any]) -> None:
    recipe = plan.job.recipe
    history = read_json(layout.network(name) / "history.json")
    settings = to_plain(recipe.generators.get(name, recipe.evaluator))
    settings.setdefault("training", to_plain(recipe.training))
    curves = [(key, value, epoch) for epoch, entry in enumerate(history["epochs"], 1) for key, value in entry.items()]
    tuning = history.get("tuning", {"epochs": []})["epochs"]
    curves += [("self_critical_val_CIDEr", -entry["val_loss"], epoch) for epoch, entry in enumerate(tuning, 1)]
    points = [*curves, ("best_epoch", history["best"] + 1, 0), *_score_points(scores, name)]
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
