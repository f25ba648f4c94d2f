"""The files that stages hand on: the name of each, the stage that writes it, and its type."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from vidcap.data.video import Clip
from vidcap.models.data import TrainingLog
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import read_json, write_json

T = TypeVar("T")

ITEM = "${key}"  # in a path, the feature or generator that a stage runs for; this is DVC's notation


@dataclass(frozen=True)
class File(Generic[T]):
    stage: str
    name: str

    def __str__(self) -> str:
        return f"{self.stage}/{self.name}"

    def path(self, layout: Layout, item: str = "") -> Path:
        return layout.outputs / str(self).replace(ITEM, item)

    def read(self, layout: Layout, item: str = "") -> T:
        return self.load(self.path(layout, item))

    def load(self, path: Path) -> T:
        value: T = read_json(path)
        return value

    def write(self, draft: Path, value: T, item: str = "") -> None:
        write_json(draft / self.name.replace(ITEM, item), value)


class Exclusion(TypedDict):
    id: str
    reason: str


class Example(TypedDict):
    """A clip as it was understood."""

    id: str
    video: str
    start: float | None
    end: float | None
    split: str | None
    category: str | None
    captions: list[str]


class ValidationReport(TypedDict):
    ok: bool
    clips: int
    captions: int
    splits: dict[str, int]
    excluded: list[Exclusion]
    errors: list[str]
    notes: list[str]
    expectations: list[dict[str, Any]]
    read: list[str]  # how each caption file was understood
    preview: list[Example]


class Span(TypedDict):
    video: str  # the hash of its file
    start: float
    end: float


class AnnotatedClip(TypedDict):
    split: str
    category: str | None
    captions: list[str]


class Annotations(TypedDict):
    clips: dict[str, AnnotatedClip]
    excluded: int


class Corpus(TypedDict):
    splits: dict[str, list[str]]  # clip ids
    categories: dict[str, list[str | None]]  # by split, for each clip
    vocabulary: list[str]
    max_words: int
    excluded: dict[str, str]  # clips that validated but failed to extract, with the reasons


class Pointers(TypedDict):
    remote: str | None
    pointers: dict[str, dict[str, Any]]  # by folder, its entry in a .dvc file


class Registration(TypedDict):
    run_id: str
    version: int


Scores = dict[str, dict[str, dict[str, float | None]]]  # split -> system -> metric


class Result(Registration):
    promoted: bool
    scores: Scores
    champion: int | None
    verdict: dict[str, Any]


REPORT = File[ValidationReport]("validate", "report.json")
CAPTIONS = File[Annotations]("validate", "captions.json")
HASHES = File[dict[str, str]]("validate", "hashes.json")  # by clip id
TRAIN_HASHES = File[list[str]]("validate", "train.json")
COPIES = File[dict[str, list[str]]]("validate", "copies.json")  # by held-out clip, the hashes of its copies
CONTENTS = File[str]("validate", f"contents/{ITEM}.json")  # a fingerprint of all that a feature is made from
PATHS = File[dict[str, str]]("validate", "paths.json")  # no stage depends on this, since the hashes stand for it
SPANS = File[dict[str, Span]]("validate", "spans.json")  # by clip id; the hashes stand for this too

FITTED_ON = File[dict[str, str]]("codebooks", "fitted_on.json")  # by feature, its fitting key
CODEBOOKS_HASH = File[str | None]("codebooks", f"{ITEM}/hash.json")
POINTERS = File[Pointers]("push", "pointers.json")

CORPUS = File[Corpus]("corpus", "corpus.json")
TRAINING_DATA = File[str]("corpus", f"data/{ITEM}.json")  # a fingerprint of all that a network learns from
TRAINING_LOG = File[TrainingLog](f"generator/{ITEM}", "log.json")  # the evaluator's folder has one too

SCORES = File[Scores]("ensemble", "scores.json")
PREDICTIONS = File[dict[str, str]]("ensemble", f"captions_{ITEM}.json")  # for a split, by clip id
EVALUATION = File[dict[str, Any]]("ensemble", "evaluation.json")  # tracking.evaluation gives it its type
ANALYSIS = File[dict[str, Any]]("ensemble", "analysis.json")  # the values of the report's template
MODEL = "model"  # a folder of `ensemble`

REGISTRATION = File[Registration]("register", "registration.json")
RESULT = File[Result]("promote", "result.json")
REPORT_PAGE = File[None]("promote", "report.html")


def video_clips(layout: Layout) -> dict[str, Clip]:
    """Each clip's file, or its span of one, by id. There are none where only precomputed features were given."""
    times = {clip: (span["start"], span["end"]) for clip, span in SPANS.read(layout).items()}
    return {clip: Clip(Path(path), "pyav", *times.get(clip, (0.0, None))) for clip, path in PATHS.read(layout).items()}


def training_log(layout: Layout, network: str) -> TrainingLog:
    return TRAINING_LOG.load(layout.network(network) / TRAINING_LOG.name)
