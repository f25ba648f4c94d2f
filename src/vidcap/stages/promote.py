"""Put the registered version through the gate, report on the run, and finish it."""

from dataclasses import asdict
from pathlib import Path

from vidcap.recipes.job import Job
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.register import used_clips
from vidcap.storage import publishing
from vidcap.tracking import promotion
from vidcap.tracking.data_changes import CHANGES, changes_since
from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.registry import registry
from vidcap.tracking.report import render_report


def run(layout: Layout, out: Path, job: Job) -> None:
    registration, scores = outputs.REGISTRATION.read(layout), outputs.SCORES.read(layout)
    run_id, version = registration["run_id"], registration["version"]
    with registry(layout.workspace, job.model_name) as models, publishing(out, "verdict") as draft:
        promoted, verdict = promotion.gate(models, version, Evaluation.of_run(layout.workspace, run_id), run_id)
        result = outputs.Result(
            **registration,
            promoted=promoted,
            scores={split: scores[split] for split in ("val", "test")},
            champion=models.champion(),
            verdict=asdict(verdict),
        )
        validation, late = outputs.REPORT.read(layout), outputs.CORPUS.read(layout)["excluded"]
        validation["excluded"] += [{"id": clip, "reason": reason} for clip, reason in late.items()]
        changed = changes_since(models, verdict.against, run_id, used_clips(layout)) if verdict.against else None
        if changed:
            models.client.log_dict(run_id, asdict(changed), CHANGES)
        analysis = outputs.ANALYSIS.read(layout) | {"changed": changed}
        page = draft / outputs.REPORT_PAGE.name
        page.write_text(render_report(job, result, scores, validation, analysis), "utf-8")
        outputs.RESULT.write(draft, result)
        models.client.log_artifact(run_id, str(page))
        models.client.set_tag(run_id, "verdict", "already champion" if verdict.against == version else verdict.verdict)
        models.client.set_terminated(run_id)
