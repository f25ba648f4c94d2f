"""Put the registered version through the gate, report on the run, and finish it."""

from dataclasses import asdict
from pathlib import Path

from vidcap.stages.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.storage import opened, publishing, read_json, write_json
from vidcap.tracking import promotion
from vidcap.tracking.evaluation import EVALUATION, Evaluation
from vidcap.tracking.registry import registry
from vidcap.tracking.report import render_report


def promote(plan: Plan, layout: Layout, out: Path) -> None:
    registration = opened(layout.output("register"), "registration")
    result = read_json(registration / "registration.json")
    scores = read_json(layout.output("ensemble") / "scores.json")
    with registry(layout.workspace, plan.job.model_name) as models, publishing(out, "verdict") as draft:
        evaluation = Evaluation.of(read_json(registration / EVALUATION))
        promoted, verdict = promotion.gate(models, result["version"], evaluation, result["run_id"])
        result |= {
            "promoted": promoted,
            "scores": {split: scores[split] for split in ("val", "test")},
            "champion": models.champion(),
            "verdict": asdict(verdict),
        }
        validation = read_json(layout.output("validate") / "report.json")
        late = read_json(layout.output("corpus") / "corpus.json")["excluded"]
        validation["excluded"] += [{"id": clip, "reason": reason} for clip, reason in late.items()]
        analysis = read_json(layout.output("ensemble") / "analysis.json")
        (draft / "report.html").write_text(render_report(plan.job, result, scores, validation, analysis), "utf-8")
        write_json(draft / "result.json", result)
        models.client.log_artifact(result["run_id"], str(draft / "report.html"))
        already = verdict.against == result["version"]
        models.client.set_tag(result["run_id"], "verdict", "already champion" if already else verdict.verdict)
        models.client.set_terminated(result["run_id"])
