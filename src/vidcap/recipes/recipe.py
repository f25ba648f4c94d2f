"""A recipe: every setting of a run but its data. docs/recipes.md describes them."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

import vidcap.features.kinds
import vidcap.models.generators  # noqa: F401 (these two imports register the kinds)
from vidcap.errors import VidcapError, nearest
from vidcap.features.extractor import Feature
from vidcap.models.evaluator import Evaluator
from vidcap.models.generators.base import Generator
from vidcap.settings.schema import Range
from vidcap.settings.sections import CATEGORY, ENSEMBLE, EVALUATOR, RETRIEVAL, Checks, Gate, Pool, Training, Words
from vidcap.storage import digest

# Names become folders, DVC stage names and MLflow metric names.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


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
        _check_names("generators", list(self.generators), reserved=[ENSEMBLE, RETRIEVAL, EVALUATOR, "baseline"])
        readers = {f"generators.{name}": generator.inputs for name, generator in self.generators.items()}
        for key, inputs in (readers | {"evaluator.inputs": self.evaluator.inputs}).items():
            _check_known(key, inputs, [*self.features, CATEGORY])
            if not set(inputs) - {CATEGORY}:
                raise VidcapError(f"'{key}' reads no feature of the video. Give it one of: {', '.join(self.features)}.")
        for name, generator in self.generators.items():
            _check_known(f"generators.{name}", generator.text_inputs, list(self.features))
            kinds = {self.features[each].kind if each in self.features else each for each in generator.inputs}
            if generator.FEATURE_KIND and kinds != {generator.FEATURE_KIND}:
                raise VidcapError(f"'generators.{name}' can read only a feature of kind: {generator.FEATURE_KIND}.")
        _check_known("pool.generators", self.pool.generators, list(self.generators))
        _check_known("pool.match", self.pool.match, list(self.features))
        if not self.evaluator.widths:
            raise VidcapError("Setting 'evaluator.widths' needs at least one width.")

    def seed_for(self, network: str) -> int:
        return int(digest([self.seed, network])[:8], 16)

    def inputs_of(self, network: str) -> tuple[str, ...]:
        return self.generators.get(network, self.evaluator).inputs

    @property
    def networks(self) -> tuple[str, ...]:
        return *self.generators, EVALUATOR

    @property
    def text_inputs(self) -> set[str]:
        """The features whose text encoders some generator uses."""
        return {name for generator in self.generators.values() for name in generator.text_inputs}

    @property
    def member_features(self) -> list[str]:
        """The features that the pool's generators read."""
        names = (name for member in self.members for name in self.inputs_of(member))
        return [name for name in dict.fromkeys(names) if name != CATEGORY]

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
