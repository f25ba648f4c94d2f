"""Self-contained HTML pages about a run or an evaluation. Jinja escapes every value, so users' text stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vidcap.recipes.job import Job
from vidcap.scoring import METRICS


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["signed"] = "{:+.3f}".format
    return environment.get_template(template).render(metrics=METRICS, **values)


def render_report(job: Job, result: object, scores: object, validation: object, analysis: dict[str, Any]) -> str:
    return render(
        "report.html", job=job, recipe=job.recipe, result=result, scores=scores, validation=validation, **analysis
    )
