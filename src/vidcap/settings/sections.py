"""The sections of a recipe that belong to no kind of feature or generator. docs/recipes.md describes them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vidcap.settings.schema import Count, Natural, Range, Share, Weight

CATEGORY, ENSEMBLE, EVALUATOR, RETRIEVAL = "category", "ensemble", "evaluator", "retrieval"
PRETRAINED = "pretrained"  # as a model: the default recipe's generator of this name, untuned
UNTUNED = "untuned"  # after a generator's name and a space, the system that it is before training
DEFAULT_NAME = "vidcap"  # of the experiment and the registered model

Dropout = Annotated[float, Range(0, 0.95)]


@dataclass(frozen=True, kw_only=True)
class Words:
    min_count: Count = 5
    rare: Literal["drop", "mask"] = "drop"
    max_length: Annotated[int, Range(1, 400)] = 50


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
class Pool:
    generators: tuple[str, ...] = ()  # none named means all
    beam: Annotated[int, Range(1, 100)] = 5
    all_beams: bool = False
    samples: Annotated[int, Range(0, 1000)] = 0
    neighbours: Annotated[int, Range(0, 100)] = 0
    pick: Literal["evaluator", "consensus"] = "evaluator"
    evaluator_weight: Weight = 1.0
    match: tuple[str, ...] = ()
    match_weight: Weight = 20.0
    plain_weight: Weight = 0.0
    weigh_members: bool = False
    likelihood_weight: Weight = 0.2
    likelihood_margin: Weight = 0.6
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
