"""A trained pool of generators with its picker: features in, captions out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vidcap import hardware
from vidcap.data.text import sentence, words
from vidcap.models import picker
from vidcap.models.evaluator import Evaluator
from vidcap.models.fluency import is_fluent
from vidcap.models.generator import Generator
from vidcap.models.inputs import Clips
from vidcap.models.memory import Memory
from vidcap.models.networks import load_network
from vidcap.models.pool import Candidates, propose
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.settings import CATEGORY, RETRIEVAL, Recipe
from vidcap.storage import digest

MEMORY = "memory.safetensors"
_SENTENCES_AT_ONCE = {"cpu": 2048, "cuda": 32768}


@dataclass(frozen=True)
class Candidate:
    caption: str
    score: float
    sources: list[str]


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]  # the picked one first
    by_generator: dict[str, str]

    @property
    def caption(self) -> str:
        return self.candidates[0].caption


def network_file(folder: Path, name: str) -> Path:
    return folder / "networks" / f"{name}.safetensors"


def member_features(recipe: Recipe) -> list[str]:
    """The features that the pool's generators read."""
    names = (name for member in recipe.members for name in recipe.generators[member].inputs)
    return [name for name in dict.fromkeys(names) if name != CATEGORY]


class Ensemble:
    def __init__(
        self, folder: Path, recipe: Recipe, vocabulary: Vocabulary, max_words: int, embed_text: picker.EmbedText | None
    ) -> None:
        self._folder, self._recipe, self._vocabulary, self._max_words = folder, recipe, vocabulary, max_words
        self._embed_text = embed_text
        self._networks: dict[str, Generator | Evaluator] = {}
        sentences = max(recipe.pool.beam, recipe.pool.samples)
        self._batch = hardware.BatchSize(max(1, _SENTENCES_AT_ONCE[hardware.device().type] // sentences))

    def network(self, name: str) -> Generator | Evaluator:
        if name not in self._networks:
            self._networks[name] = load_network(self._recipe, name, self._vocabulary, network_file(self._folder, name))
        return self._networks[name]

    @cached_property
    def _memory(self) -> Memory:
        return Memory.load(self._folder / MEMORY)

    def choose(self, clips: Clips, every_generator: bool = False) -> Iterator[Choice]:
        """Each clip's pool and pick. `every_generator` also asks those outside the pool for their captions."""
        done = 0
        while done < len(clips):
            choices = self._batch.run(lambda size, at=done: self._choose(clips[at : at + size], every_generator))  # type: ignore[misc]
            done += len(choices)
            yield from choices

    def _choose(self, clips: Clips, every_generator: bool) -> list[Choice]:
        pools = self._gather(clips, every_generator)
        scores = iter(self._score(clips, pools).tolist())
        choices = []
        for pool in pools:
            scored = [(said, next(scores)) for said in pool.votes]
            # Rounded, so that the last bits of a sum, which vary with the batch, do not decide a tie.
            scored.sort(key=lambda pair: (self._recipe.pool.fluent_only and not is_fluent(pair[0]), -round(pair[1], 6)))
            candidates = [Candidate(sentence(said), score, pool.sources[said]) for said, score in scored]
            choices.append(Choice(candidates, {name: sentence(said) for name, said in pool.best.items()}))
        return choices

    def _gather(self, clips: Clips, every_generator: bool) -> list[Candidates]:
        recipe = self._recipe
        pools = [Candidates() for _ in range(len(clips))]
        for name in recipe.generators if every_generator else recipe.members:
            model = self.network(name)
            assert isinstance(model, Generator)
            seed = int(digest([recipe.seed, name])[:8], 16) if name in recipe.members else None
            propose(name, model, clips, pools, recipe.pool, self._vocabulary, self._max_words, seed)
        if recipe.pool.neighbours:
            for pool, nearest in zip(
                pools, self._memory.neighbours(clips.features, recipe.pool.neighbours), strict=True
            ):
                for caption in (caption for neighbour in nearest for caption in self._memory.captions[neighbour]):
                    if 0 < len(said := tuple(words(caption))) <= self._max_words:
                        pool.add(said, RETRIEVAL)
        return pools

    def _score(self, clips: Clips, pools: list[Candidates]) -> np.ndarray:
        settings, evaluator = self._recipe.pool, self.network("evaluator")
        assert isinstance(evaluator, Evaluator)
        candidates = [said for pool in pools for said in pool.votes]
        owners = np.repeat(np.arange(len(pools)), [len(pool.votes) for pool in pools])
        keep_rare = self._recipe.words.rare == "mask"
        fit = picker.evaluator_fit(evaluator, self._vocabulary, keep_rare, clips, candidates, owners)
        if settings.pick == "evaluator":
            return fit
        log_shares = (
            np.log([votes for pool in pools for votes in pool.votes.values()]) + settings.evaluator_weight * fit
        )
        if self._embed_text and settings.text_feature:
            frames = clips.features[settings.text_feature]
            log_shares += settings.text_weight * picker.text_fit(self._embed_text, frames, candidates, owners)
        return picker.consensus(candidates, owners, log_shares, self._memory.idf)
