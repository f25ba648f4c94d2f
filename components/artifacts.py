"""Show a stage's output in the KFP UI. The data itself stays on the volume."""

import shutil
from pathlib import Path

from kfp import dsl

from vidcap.stages.helpers.outputs import REPORT, REPORT_PAGE, RESULT, SCORES
from vidcap.storage import digest, file_hash, files_under, write_json


def show_folder(folder: Path, artifact: dsl.Artifact) -> None:
    """The artifact lists the folder's files with their hashes."""
    hashes = {name: file_hash(path) for name, path in files_under(folder).items()}
    write_json(Path(artifact.path), hashes)
    artifact.metadata.update(folder=str(folder), sha256=digest(hashes))


def show_counts(folder: Path, metrics: dsl.Metrics) -> None:
    report = REPORT.load(folder / REPORT.name)
    counts = {"clips": report["clips"], "captions": report["captions"], "excluded": len(report["excluded"])}
    metrics.metadata.update(counts | {f"{split} clips": count for split, count in report["splits"].items()})


def show_scores(folder: Path, metrics: dsl.Metrics) -> None:
    for split, systems in SCORES.load(folder / SCORES.name).items():
        for system, scores in systems.items():
            for metric, value in scores.items():
                if value is not None:
                    metrics.log_metric(f"{split} {system} {metric}", value)


def show_verdict(folder: Path, model: dsl.Model, page: dsl.HTML) -> None:
    result = RESULT.load(folder / RESULT.name)
    write_json(Path(model.path), result)
    model.metadata.update(run_id=result["run_id"], version=str(result["version"]), promoted=result["promoted"])
    shutil.copyfile(folder / REPORT_PAGE.name, page.path)
