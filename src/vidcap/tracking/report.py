"""One self-contained HTML page about a run. Jinja escapes every value, so users' text stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from vidcap.recipes.job import Job
from vidcap.scoring import METRICS


def render_report(job: Job, result: object, scores: object, validation: object, analysis: dict[str, Any]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["signed"] = "{:+.3f}".format
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    return template.render(
        job=job, recipe=job.recipe, result=result, scores=scores, validation=validation, metrics=METRICS, **analysis
    )
