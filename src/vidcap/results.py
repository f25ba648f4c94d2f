"""What `vidcap.run`, `validate`, `score` and `evaluate` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.scoring import METRICS

if TYPE_CHECKING:
    from vidcap.recipes.job import Job
    from vidcap.stages.helpers.outputs import Example, Exclusion


@dataclass(frozen=True)
class Scores:
    bleu4: float | None
    meteor: float | None  # None without Java
    rouge_l: float | None
    cider: float | None  # None for a single clip
    clips: int

    @classmethod
    def of(cls, by_metric: Mapping[str, float | None], clips: int) -> "Scores":
        bleu4, meteor, rouge_l, cider = (by_metric[metric] for metric in METRICS)
        return cls(bleu4, meteor, rouge_l, cider, clips)

    def by_metric(self) -> dict[str, float | None]:
        """Under the names that commands and MLflow use."""
        return dict(zip(METRICS, (self.bleu4, self.meteor, self.rouge_l, self.cider), strict=True))


@dataclass(frozen=True)
class RunResult:
    run_id: str
    version: int
    promoted: bool
    champion: int | None
    verdict: dict[str, Any]  # the gate's `verdict`, its `reasons`, and the version that it was `against`
    val: Scores  # the ensemble's
    test: Scores | None
    scores: dict[str, dict[str, dict[str, float | None]]]  # by split, system and metric
    report: Path
    job: "Job" = field(repr=False)  # the data and recipe that the arguments stood for


@dataclass(frozen=True)
class ValidationResult:
    ok: bool
    clips: int
    captions: int
    splits: dict[str, int]
    excluded: list["Exclusion"]
    errors: list[str]
    notes: list[str]
    expectations: list[dict[str, Any]]
    read: list[str]  # how each caption file was understood
    preview: list["Example"]


@dataclass(frozen=True)
class Lead:
    """How far a model is ahead of another on the same clips, with the paired 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClipResult:
    id: str
    caption: str
    confidence: float | None
    cider: float | None
    references: list[str]


@dataclass(frozen=True)
class ModelResult:
    model: str  # as it was named
    version: int | None
    scores: Scores
    intervals: dict[str, tuple[float, float]]  # 95%, by metric
    lead: dict[str, Lead]  # over the first model, by metric
    per_clip: list[ClipResult]

    @property
    def title(self) -> str:
        if self.version is None:
            return self.model
        return f"version {self.model}" if self.model == str(self.version) else f"{self.model} (version {self.version})"


@dataclass(frozen=True)
class EvaluationResult:
    models: list[ModelResult]  # all on the same clips
    split: str
    left_out: dict[str, str]  # by clip, the reason
    notes: list[str]
    run_id: str
    report: Path
    table: Path  # a CSV file with a row for each clip and model

    @property
    def scores(self) -> Scores:
        """Those of the first model."""
        return self.models[0].scores

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self.models[0].intervals

    @property
    def clips(self) -> int:
        return self.scores.clips
