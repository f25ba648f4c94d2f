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
from vidcap.models.networks import TUNED, WEIGHTS, load_network
from vidcap.models.pool import Candidates, Proposer
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.settings import CATEGORY, RETRIEVAL, Recipe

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


def member_features(recipe: Recipe) -> list[str]:
    """The features that the pool's generators read."""
    names = (name for member in recipe.members for name in recipe.generators[member].inputs)
    return [name for name in dict.fromkeys(names) if name != CATEGORY]


class Ensemble:
    def __init__(self, folder: Path, recipe: Recipe, vocabulary: Vocabulary, max_words: int) -> None:
        self._folder, self._recipe, self._vocabulary, self._max_words = folder, recipe, vocabulary, max_words
        self._networks: dict[tuple[str, str], Generator | Evaluator] = {}
        sentences = max(recipe.pool.beam, recipe.pool.samples)
        self._batch = hardware.BatchSize(max(1, _SENTENCES_AT_ONCE[hardware.device().type] // sentences))

    def network(self, name: str, file: str = WEIGHTS) -> Generator | Evaluator:
        if (name, file) not in self._networks:
            path = self._folder / NETWORKS / name / file
            self._networks[name, file] = load_network(self._recipe, name, self._vocabulary, path)
        return self._networks[name, file]

    def _generator(self, name: str, file: str) -> Generator:
        model = self.network(name, file)
        assert isinstance(model, Generator)
        return model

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
        proposer = Proposer(clips, recipe.pool, self._vocabulary, self._max_words)
        for name in recipe.generators if every_generator else recipe.members:
            self._ask(name, proposer, pools)
        if recipe.pool.neighbours:
            for pool, nearest in zip(
                pools, self._memory.neighbours(clips.features, recipe.pool.neighbours), strict=True
            ):
                for caption in (caption for neighbour in nearest for caption in self._memory.captions[neighbour]):
                    if 0 < len(said := tuple(words(caption))) <= self._max_words:
                        pool.add(said, RETRIEVAL)
        return pools

    def _ask(self, name: str, proposer: Proposer, pools: list[Candidates]) -> None:
        """A tuned generator's own caption comes from its tuned weights. Samples stand for what people would say,
        so they always come from the weights that were trained on likelihood."""
        settings, member = self._recipe.pool, name in self._recipe.members
        files = [TUNED, WEIGHTS] if self._recipe.generators[name].self_critical else [WEIGHTS]
        proposals = [
            proposer.beams(self._generator(name, file)) for file in (files if settings.all_beams else files[:1])
        ]
        for pool, beam in zip(pools, proposals[0], strict=True):
            pool.best[name] = beam[0]
        if not member:
            return
        if not settings.all_beams:
            proposals = [[beam[:1] for beam in proposals[0]]]
        if settings.samples:
            proposals.append(proposer.samples(self._generator(name, WEIGHTS), self._recipe.seed_for(name)))
        for proposal in proposals:
            for pool, captions in zip(pools, proposal, strict=True):
                for said in captions:
                    pool.add(said, name)

    def _score(self, clips: Clips, pools: list[Candidates]) -> np.ndarray:
        settings, evaluator = self._recipe.pool, self.network("evaluator")
        assert isinstance(evaluator, Evaluator)
        candidates = [said for pool in pools for said in pool.votes]
        owners = np.repeat(np.arange(len(pools)), [len(pool.votes) for pool in pools])
        keep_rare = self._recipe.words.rare == "mask"
        fit = picker.evaluator_fit(evaluator, self._vocabulary, keep_rare, clips, candidates, owners)
        if settings.pick == "evaluator":
            return fit
        votes = [count for pool in pools for count in pool.votes.values()]
        return picker.consensus(candidates, owners, np.log(votes) + settings.evaluator_weight * fit, self._memory.idf)
