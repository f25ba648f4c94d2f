"""The MLflow run of an evaluation, with its report and its table of clips."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow.exceptions import MlflowException

from vidcap.archive.formats import write_rows
from vidcap.results import EvaluationResult, ModelResult
from vidcap.storage import digest, publishing
from vidcap.tracking.evaluation import ClipRecord
from vidcap.tracking.records import RunWriter
from vidcap.tracking.report import render
from vidcap.tracking.runs import experiment_id, keyed_run
from vidcap.tracking.store import connected

_COLUMNS = ("id", "model", "version", "caption", "confidence", "CIDEr", "references")
_EXAMPLES = 10  # of the best clips, and of the worst


@contextmanager
def evaluation_run(workspace: Path, experiment: str) -> Iterator[RunWriter]:
    """It is opened before the work, so that a store that refuses it costs no captioning."""
    with connected(workspace, create=True) as client:
        found = experiment_id(client, workspace, experiment)
        run_id = keyed_run(client, found, uuid.uuid4().hex, {"vidcap.kind": "evaluation", "mlflow.runName": "evaluate"})
        try:
            yield RunWriter(client, found, run_id, client.get_run(run_id).info.start_time)
        except BaseException:
            with suppress(MlflowException):
                client.set_terminated(run_id, "FAILED")
            raise
        client.set_terminated(run_id)


def record_evaluation(run: RunWriter, result: EvaluationResult, source: Path, clips: list[ClipRecord]) -> None:
    """The run has the first model's scores. With several models, each has a child run too."""
    name, content = source.stem, digest(clips)
    rows = [
        [clip.id, model.model, model.version, clip.caption, clip.confidence, clip.cider, clip.references]
        for model in result.models
        for clip in model.per_clip
    ]
    ranked = sorted(range(result.clips), key=lambda at: -(result.models[0].per_clip[at].cider or 0))
    shown = min(_EXAMPLES, len(ranked) // 2)
    page = render("evaluation.html", result=result, name=name, best=ranked[:shown], worst=ranked[::-1][:shown])
    with publishing(result.report.parent, "evaluation") as draft:
        (draft / result.report.name).write_text(page, "utf-8", "replace")
        named = (dict(zip(_COLUMNS, row, strict=True)) for row in rows)
        write_rows(draft / result.table.name, "csv", named, dict.fromkeys(_COLUMNS))
    for file in (result.report, result.table):
        run.client.log_artifact(run.run_id, str(file))
    run.table("clips.json", list(_COLUMNS), rows)
    run.datasets(name, str(source), {result.split: (content, result.clips)})
    data = {"name": name, "split": result.split, "clips": result.clips, "left_out_clips": len(result.left_out)}
    data["fingerprint"] = content[:16]
    titles = ", ".join(model.title for model in result.models)
    _write(run, result.models[0], data, {"mlflow.runName": f"evaluate {titles} on {name}"[:250]})
    for model in result.models if len(result.models) > 1 else ():
        _write(child := run.child(model.title), model, data, {})
        run.client.set_terminated(child.run_id)


def _write(run: RunWriter, model: ModelResult, data: dict[str, object], tags: dict[str, str]) -> None:
    points = dict(model.scores.by_metric())
    for metric, (low, high) in model.intervals.items():
        points |= {f"{metric}_low": low, f"{metric}_high": high}
    tags = tags | {"mlflow.source.name": "vidcap"} | ({"version": str(model.version)} if model.version else {})
    run.write({"model": model.model, "data": data}, [(f"eval_{key}", value, 0) for key, value in points.items()], tags)
