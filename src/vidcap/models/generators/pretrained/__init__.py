"""A pretrained vision-language model as a generator. Only a LoRA adapter of its language model is trained."""

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from vidcap.errors import VidcapError
from vidcap.features.backbones.weights import MEMO
from vidcap.features.extractor import Extractors
from vidcap.features.kinds.tokens import Tokens
from vidcap.memo import Memo
from vidcap.models.data import TrainingJob, TrainingLog
from vidcap.models.generators.base import Generator, Proposer
from vidcap.models.vocabulary import Vocabulary
from vidcap.settings.schema import Count, Natural, Range, Weight
from vidcap.software import code_hash, installed_versions
from vidcap.storage import digest

ADAPTER = "adapter.safetensors"


@dataclass(frozen=True, kw_only=True)
class Pretrained(Generator):
    kind: str = "pretrained"
    tokens: tuple[str, ...]
    prompt: str = "What is happening? Answer in one short sentence."
    frames_together: Count = 1  # in one prompt; the feature's frames are read as views of this many
    rank: Annotated[int, Range(1, 256)] = 8
    rate: Weight = 6e-4
    batch: Count = 2  # clips
    epochs: Count | None = None  # by default, fewer for more captions
    samples: Natural = 48
    temperature: Annotated[float, Range(0.05, 2)] = 0.7

    INPUTS, FEATURE_KIND, KNOWS_LANGUAGE = ("tokens",), Tokens.kind, True

    def __post_init__(self) -> None:
        if len(self.tokens) != 1:
            raise VidcapError("A pretrained generator reads one feature. Name one of `kind: tokens` under `tokens`.")

    def check(self, extractors: Extractors, state: Path) -> None:
        extractor: Any = extractors[self.tokens[0]]
        if extractor.settings.frames % self.frames_together:
            raise VidcapError(
                f"The {extractor.settings.frames} frames of '{self.tokens[0]}' cannot be read {self.frames_together} "
                "together. Make its `frames` a multiple of the generator's `frames_together`."
            )

        def attempt() -> bool:
            from vidcap.models.generators.pretrained.support import check_support

            check_support(self, extractors)
            return True

        software = [code_hash(__name__), installed_versions(["torch", "transformers", "peft"])]
        Memo(state / MEMO).remember(digest([self.prompt, self.frames_together, extractor.key, software]), attempt)

    def goes_on_from(self, parent: object) -> bool:
        shape = attrgetter("tokens", "prompt", "frames_together", "rank")
        return isinstance(parent, Pretrained) and shape(self) == shape(parent)

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog:
        from vidcap.models.generators.pretrained.fitting import fit

        return fit(self, job, folder)

    def load_with(self, extractors: Extractors, folder: Path, vocabulary: Vocabulary, max_words: int) -> Proposer:
        from vidcap.models.generators.pretrained.proposer import Tuned

        return Tuned(self, extractors, folder)

    def untuned(self, extractors: Extractors) -> Proposer:
        from vidcap.models.generators.pretrained.proposer import Untuned

        return Untuned(self, extractors)

    def describe(self) -> str:
        return f"pretrained on {self.tokens[0]}, LoRA rank {self.rank}"
