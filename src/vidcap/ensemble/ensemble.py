"""A trained pool of generators with its picker: features in, captions out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from vidcap import hardware
from vidcap.data.text import sentence, words
from vidcap.ensemble import picker
from vidcap.ensemble.fluency import is_fluent
from vidcap.ensemble.memory import Memory
from vidcap.ensemble.pool import Candidates
from vidcap.models.data import Clips
from vidcap.models.evaluator import WEIGHTS
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.training.checkpoint import load_network
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.recipe import Recipe
from vidcap.settings.sections import EVALUATOR, RETRIEVAL, Pool

MEMORY, NETWORKS = "memory.safetensors", "networks"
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


class Ensemble:
    def __init__(self, folder: Path, recipe: Recipe, vocabulary: Vocabulary, max_words: int) -> None:
        self._folder, self._recipe, self._vocabulary, self._max_words = folder, recipe, vocabulary, max_words
        self._proposers = {
            name: design.load(folder / NETWORKS / name, vocabulary, max_words)
            for name, design in recipe.generators.items()
        }
        build = partial(EvaluatorNetwork, recipe.evaluator, words=len(vocabulary))
        self._evaluator = load_network(build, folder / NETWORKS / EVALUATOR / WEIGHTS)
        readers = [self._evaluator.inputs, *(self._proposers[name] for name in recipe.members)]
        self.categories = sorted({category for reader in readers for category in reader.categories})  # type: ignore[attr-defined]
        sentences = max(recipe.pool.beam, recipe.pool.samples)
        self._batch = hardware.BatchSize(max(1, _SENTENCES_AT_ONCE[hardware.device().type] // sentences))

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
            scored = [(key, next(scores)) for key in pool.entries]
            # Rounded, so that the last bits of a sum, which vary with the batch, do not decide a tie.
            scored.sort(key=lambda pair: (self._recipe.pool.fluent_only and not is_fluent(pair[0]), -round(pair[1], 6)))
            candidates = [Candidate(pool.entries[key].text, score, pool.entries[key].sources) for key, score in scored]
            choices.append(Choice(candidates, pool.best))
        return choices

    def _gather(self, clips: Clips, every_generator: bool) -> list[Candidates]:
        recipe, pools = self._recipe, [Candidates() for _ in range(len(clips))]
        for name in recipe.generators if every_generator else recipe.members:
            settings = recipe.pool if name in recipe.members else Pool(beam=recipe.pool.beam)
            proposals = self._proposers[name].propose(clips, settings, recipe.seed_for(name))
            for pool, proposal in zip(pools, proposals, strict=True):
                pool.best[name] = proposal.best
                for text, votes in proposal.weights.items() if name in recipe.members else ():
                    pool.add(text, votes, name)
        if count := recipe.pool.neighbours:
            for pool, nearest in zip(pools, self._memory.neighbours(clips.features, count), strict=True):
                for caption in (caption for neighbour in nearest for caption in self._memory.captions[neighbour]):
                    if 0 < len(tokens := words(caption)) <= self._max_words:
                        pool.add(sentence(tokens), 1, RETRIEVAL)
        return pools

    def _score(self, clips: Clips, pools: list[Candidates]) -> np.ndarray:
        settings, keep_rare = self._recipe.pool, self._recipe.words.rare == "mask"
        candidates = [key for pool in pools for key in pool.entries]
        owners = np.repeat(np.arange(len(pools)), [len(pool.entries) for pool in pools])
        fit = picker.evaluator_fit(self._evaluator, self._vocabulary, keep_rare, clips, candidates, owners)
        if settings.pick == "evaluator":
            return fit
        votes = [entry.votes for pool in pools for entry in pool.entries.values()]
        return picker.consensus(candidates, owners, np.log(votes) + settings.evaluator_weight * fit, self._memory.idf)
