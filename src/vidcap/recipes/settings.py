"""Every setting of a recipe. docs/recipes.md describes them."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from vidcap.errors import VidcapError, nearest
from vidcap.recipes.schema import Range
from vidcap.storage import digest

CATEGORY = "category"
ENSEMBLE = "ensemble"
RETRIEVAL = "retrieval"

Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Share = Annotated[float, Range(0, 1)]
Dropout = Annotated[float, Range(0, 0.95)]
Weight = Annotated[float, Range(0)]

# Names become folders, DVC stage names and MLflow metric names.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


@dataclass(frozen=True, kw_only=True)
class Frames:
    """One embedding for each of a few frames, evenly spaced in time."""

    kind: Literal["frames"] = "frames"
    backbone: str
    weights: str | None = None
    revision: str | None = None
    frames: Annotated[int, Range(1, 512)] = 8


@dataclass(frozen=True, kw_only=True)
class Pyramid:
    """The paper's gcnn: 36 regions of each frame at two scales, pooled, then averaged over time."""

    kind: Literal["pyramid"] = "pyramid"
    backbone: str
    weights: str | None = None
    revision: str | None = None
    fps: Annotated[float, Range(0.001, 60)] = 1.0
    pooling: Literal["centre_mean", "mean_mean", "max_max"] = "mean_mean"


@dataclass(frozen=True, kw_only=True)
class Segments:
    """A video network's embedding, averaged over consecutive segments or taken once over the whole clip."""

    kind: Literal["segments"] = "segments"
    backbone: str
    weights: str | None = None
    revision: str | None = None
    length: Annotated[int, Range(1, 512)] = 16
    spread: bool = False


@dataclass(frozen=True, kw_only=True)
class Trajectories:
    """Dense trajectories as a bag of features."""

    kind: Literal["trajectories"] = "trajectories"
    improved: bool = False
    short_side: Annotated[int, Range(32, 2160)] = 240
    words: Count = 1000
    samples: Count = 250_000
    sample_clips: Count = 1000
    seed: Natural = 0
    codebooks: str | None = None

    @property
    def variant(self) -> str:
        return "idt" if self.improved else "dt"


@dataclass(frozen=True, kw_only=True)
class Precomputed:
    """Arrays keyed by clip id. `backbone`, if known, lends its text encoder to `match`."""

    kind: Literal["precomputed"] = "precomputed"
    path: str
    backbone: str | None = None
    weights: str | None = None
    revision: str | None = None


Feature = Frames | Pyramid | Segments | Trajectories | Precomputed


@dataclass(frozen=True, kw_only=True)
class Words:
    min_count: Count = 5
    rare: Literal["drop", "mask"] = "drop"
    max_length: Annotated[int, Range(1, 400)] = 50


@dataclass(frozen=True, kw_only=True)
class Generator:
    init: tuple[str, ...] = ()
    persist: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    depth: Count = 1
    width: Count = 512
    self_critical: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.init + self.persist + self.match))


@dataclass(frozen=True, kw_only=True)
class Training:
    optimizer: Literal["rmsprop", "adamw"] = "rmsprop"
    rate: Weight = 1e-3
    weight_decay: Weight = 0.0
    batch: Count = 100
    max_epochs: Count = 100
    patience: Count = 3
    gradient_clip: Weight = 5.0
    average_epochs: Weight = 0.0
    dropout: Dropout = 0.5
    label_smoothing: Dropout = 0.0
    frames: Annotated[int, Range(1, 512)] = 1
    frame_jitter: Weight = 0.0
    feature_noise: Weight = 0.0
    category_dropout: Share = 0.5


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    inputs: tuple[str, ...]
    word_size: Count = 100
    widths: tuple[Count, ...] = (2, 3, 4, 5)
    maps: Count = 100
    negatives: Count = 50
    scale: Weight = 3.0
    training: Training = Training(dropout=0.0)


@dataclass(frozen=True, kw_only=True)
class Pool:
    generators: tuple[str, ...] = ()  # none named means all
    beam: Annotated[int, Range(1, 100)] = 5
    all_beams: bool = False
    samples: Annotated[int, Range(0, 1000)] = 0
    neighbours: Annotated[int, Range(0, 100)] = 0
    pick: Literal["evaluator", "consensus"] = "evaluator"
    evaluator_weight: Weight = 1.0
    fluent_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Gate:
    MIN_CLIPS = 10  # not a setting: with fewer, no verdict is given

    confidence: Annotated[float, Range(0.5, 0.999)] = 0.93
    loss_confidence: Annotated[float, Range(0.5, 0.999)] = 0.95
    resamples: Annotated[int, Range(100, 100_000)] = 2000


@dataclass(frozen=True, kw_only=True)
class Checks:
    max_excluded: Share = 0.05
    val_share: Share = 0.1
    test_share: Share = 0.1
    split_seed: Natural = 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str = "custom"
    seed: Annotated[int, Range(0, 2**31)] = 0
    decoder: Literal["pyav", "decord"] = "pyav"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    validate: Checks = Checks()
    features: dict[str, Feature]
    words: Words = Words()
    generators: dict[str, Generator]
    training: Training = Training()
    evaluator: Evaluator
    pool: Pool = Pool()
    gate: Gate = Gate()
    published: dict[str, dict[str, float]] = field(default_factory=dict)  # system -> metric -> a figure to print

    def __post_init__(self) -> None:
        _check_names("features", list(self.features), reserved=[CATEGORY])
        _check_names("generators", list(self.generators), reserved=[ENSEMBLE, RETRIEVAL, "evaluator", "baseline"])
        readers = {f"generators.{name}": generator.inputs for name, generator in self.generators.items()}
        for key, inputs in (readers | {"evaluator.inputs": self.evaluator.inputs}).items():
            _check_known(key, inputs, [*self.features, CATEGORY])
            if not set(inputs) - {CATEGORY}:
                raise VidcapError(f"'{key}' reads no feature of the video. Give it one of: {', '.join(self.features)}.")
        for name, generator in self.generators.items():
            _check_known(f"generators.{name}.match", generator.match, list(self.features))
        _check_known("pool.generators", self.pool.generators, list(self.generators))
        if not self.evaluator.widths:
            raise VidcapError("Setting 'evaluator.widths' needs at least one width.")

    def seed_for(self, network: str) -> int:
        return int(digest([self.seed, network])[:8], 16)

    @property
    def matched(self) -> list[str]:
        """The features whose text encoders some generator consults."""
        return [name for name in self.features if any(name in item.match for item in self.generators.values())]

    @property
    def members(self) -> tuple[str, ...]:
        """The generators whose captions enter the pool."""
        return self.pool.generators or tuple(self.generators)


def _check_names(section: str, names: list[str], reserved: list[str]) -> None:
    if not names:
        raise VidcapError(f"A recipe needs at least one entry under '{section}'.")
    for name in names:
        if not _NAME.fullmatch(name) or name in reserved:
            raise VidcapError(
                f"'{name}' cannot be a name under '{section}'. Use a letter and up to 39 letters, digits, _ or -, "
                f"and none of: {', '.join(reserved)}."
            )


def _check_known(key: str, names: tuple[str, ...], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            raise VidcapError(f"'{key}' names '{name}', which it cannot use. {nearest(name, valid)}")
