"""A trained pool of generators with its picker: features in, captions out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from vidcap import hardware
from vidcap.data.text import sentence
from vidcap.ensemble import judging, picker
from vidcap.ensemble.confidence import Confidence
from vidcap.ensemble.fluency import is_fluent
from vidcap.ensemble.memory import Features, Memory
from vidcap.ensemble.pool import Candidates, Entry
from vidcap.ensemble.weighing import Weights, choose_weights
from vidcap.features.extractor import EmbedText, Extractors
from vidcap.models.data import Clips
from vidcap.models.evaluator import WEIGHTS
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.generators.base import Judge, Proposer
from vidcap.models.training.checkpoint import load_network
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.recipe import Recipe
from vidcap.scoring.cider import Idf
from vidcap.scoring.per_clip import References
from vidcap.settings.sections import EVALUATOR, RETRIEVAL, Pool
from vidcap.storage import manifest_of, read_json, write_json

MEMORY, NETWORKS, MEMBER_WEIGHTS = "memory.safetensors", "networks", "member_weights.json"
CONFIDENCE = "confidence.safetensors"
_SENTENCES_AT_ONCE = {"cpu": 2048, "cuda": 32768}
_PRETRAINED_COST = 8  # a pretrained member makes a clip this much slower, and progress is seen only between batches
_LEAST_CONSENSUS = 0.01
_WEIGHING_CLIPS = 500  # an even sample of more validation clips is enough


@dataclass(frozen=True)
class Candidate:
    caption: str
    score: float
    sources: list[str]


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]  # the picked one first
    by_generator: dict[str, str]
    confidence: float | None = None  # from 0 to 1

    @property
    def caption(self) -> str:
        return self.candidates[0].caption


class Ensemble:
    def __init__(self, folder: Path, recipe: Recipe, vocabulary: Vocabulary, max_words: int, extractors: Extractors):
        self._folder, self._recipe, self._vocabulary, self._max_words = folder, recipe, vocabulary, max_words
        self._extractors, self._proposers = extractors, dict[str, Proposer]()
        members = {name: self._proposer(name) for name in recipe.members}
        self._judges = {name: member for name, member in members.items() if isinstance(member, Judge)}
        build = partial(EvaluatorNetwork, recipe.evaluator, words=len(vocabulary))
        self._evaluator = load_network(build, folder / NETWORKS / EVALUATOR / WEIGHTS)
        readers = [self._evaluator.inputs, *members.values()]
        self.categories = sorted({category for reader in readers for category in reader.categories})  # type: ignore[attr-defined]
        self.weights: Weights = read_json(folder / MEMBER_WEIGHTS) if (folder / MEMBER_WEIGHTS).exists() else {}
        self._confidence = Confidence.load(folder / CONFIDENCE) if (folder / CONFIDENCE).exists() else Confidence()
        self._neighbours_as_written = manifest_of(folder)["format"] >= 3
        sentences = max(recipe.pool.beam, recipe.pool.samples) * (_PRETRAINED_COST if self._judges else 1)
        self._batch = hardware.BatchSize(max(1, _SENTENCES_AT_ONCE[hardware.device().type] // sentences))

    def _proposer(self, name: str) -> Proposer:
        if name not in self._proposers:
            files, design = self._folder / NETWORKS / name, self._recipe.generators[name]
            self._proposers[name] = design.load_with(self._extractors, files, self._vocabulary, self._max_words)
        return self._proposers[name]

    @cached_property
    def _memory(self) -> Memory:
        return Memory.load(self._folder / MEMORY)

    @cached_property
    def _text_encoders(self) -> dict[str, EmbedText]:
        used = {name: self._extractors[name] for name in self._recipe.pool.match}
        return {name: embed for name, each in used.items() if (embed := each.settings.text_embedder(each))}

    def choose(self, clips: Clips) -> Iterator[Choice]:
        for index, pool in enumerate(self.gather(clips)):
            yield self.pick(clips[index : index + 1], pool)

    def gather(self, clips: Clips, every_generator: bool = False) -> Iterator[Candidates]:
        """Each clip's pool. `every_generator` also asks those outside the pool for their captions."""
        done = 0
        while done < len(clips):
            pools = self._batch.run(lambda size, at=done: self._gather(clips[at : at + size], every_generator))  # type: ignore[misc]
            done += len(pools)
            yield from pools

    def pick(self, clip: Clips, pool: Candidates) -> Choice:
        """The first judge among the members, if there is one, has the last word."""
        settings, ranked = self._recipe.pool, self._ranked([pool], self.weights)[0]
        if name := next(iter(self._judges), None):
            behind = judging.shortfalls(self._judges[name], name, clip, [entry for entry, _ in ranked])
            weight = settings.likelihood_weight if settings.pick == "consensus" else 0
            factors = np.exp(-weight * behind.clip(max=settings.likelihood_margin)).tolist()
            ranked = [(entry, score * factor) for (entry, score), factor in zip(ranked, factors, strict=True)]
            garbled = behind > settings.likelihood_margin
            order = sorted(range(len(ranked)), key=lambda at: (garbled[at], self._rank(ranked[at])))
            ranked = [ranked[at] for at in order]
        candidates = [Candidate(entry.text, score, list(entry.votes)) for entry, score in ranked]
        return self.rated(clip, Choice(candidates, pool.best))

    def rated(self, clip: Clips, choice: Choice) -> Choice:
        return replace(choice, confidence=self._confidence.of(clip.features, self._evidence(choice)))

    def _evidence(self, choice: Choice) -> float:
        """The evaluator's cosine, or the logarithm of the consensus, which is an expected CIDEr."""
        score = choice.candidates[0].score
        return float(np.log(max(score, _LEAST_CONSENSUS))) if self._recipe.pool.pick == "consensus" else score

    def calibrate(
        self, train: Features, val: Clips, choices: Sequence[Choice], references: Sequence[Sequence[str]]
    ) -> None:
        """Fit the confidence to the picks for these validation clips, and store it with the model."""
        ciders = References.of_captions(references).score_captions([choice.caption for choice in choices]).cider
        self._confidence = Confidence.fit(train, val.features, list(map(self._evidence, choices)), ciders)
        self._confidence.save(self._folder / CONFIDENCE)

    def weigh_members(self, pools: Sequence[Candidates], references: Sequence[Sequence[str]]) -> None:
        """Choose the members' weights on these validation clips, and store them with the model.

        At the start, the pretrained members share half of the votes and the others the rest.
        """
        sample = slice(None, None, -(-len(pools) // _WEIGHING_CLIPS))
        truth = References.of_captions(references[sample])

        def ciders(weights: Weights) -> np.ndarray:
            return truth.score_captions([ranked[0][0].text for ranked in self._ranked(pools[sample], weights)]).cider

        sources = [*self._recipe.members, *([RETRIEVAL] if self._recipe.pool.neighbours else [])]
        sides = [name in self._judges for name in sources]
        start = {name: 1 / sides.count(side) for name, side in zip(sources, sides, strict=True)}
        self.weights = choose_weights(start, ciders)
        write_json(self._folder / MEMBER_WEIGHTS, self.weights)

    def _gather(self, clips: Clips, every_generator: bool) -> list[Candidates]:
        recipe, pools, split = self._recipe, [Candidates() for _ in range(len(clips))], self._vocabulary.split
        # A judge goes first, so that a caption that several propose is written as it writes it.
        for name in dict.fromkeys([*self._judges, *(recipe.generators if every_generator else recipe.members)]):
            settings = recipe.pool if name in recipe.members else Pool(beam=recipe.pool.beam)
            proposals = self._proposer(name).propose(clips, settings, recipe.seed_for(name))
            for pool, proposal in zip(pools, proposals, strict=True):
                pool.best[name] = proposal.best
                for text, votes in proposal.weights.items() if name in recipe.members else ():
                    pool.add(tuple(split(text)), text, votes, name)
        if count := recipe.pool.neighbours:
            for pool, nearest in zip(pools, self._memory.neighbours(clips.features, count), strict=True):
                for caption in (caption for neighbour in nearest for caption in self._memory.captions[neighbour]):
                    if 0 < len(words := tuple(split(caption))) <= self._max_words:
                        pool.add(words, caption if self._neighbours_as_written else sentence(words), 1, RETRIEVAL)
        self._compare_with_clips(clips, pools)
        return pools

    def _compare_with_clips(self, clips: Clips, pools: list[Candidates]) -> None:
        (candidates, entries, owners), keep_rare = _flattened(pools), self._recipe.words.rare == "mask"
        # Clip by clip, so that no rounding makes a score or a confidence depend on the other clips of a batch.
        fit_of = partial(picker.evaluator_fit, self._evaluator, self._vocabulary, keep_rare)
        fits = np.concatenate([fit_of(clips[at : at + 1], list(pool.entries)) for at, pool in enumerate(pools)])
        matches = np.zeros(len(entries))
        for name, embed in self._text_encoders.items():
            centre = self._memory.match_centres[name]
            matches += picker.text_match(embed, clips.features[name], centre, candidates, owners)
        for entry, fit, match in zip(entries, fits.tolist(), matches.tolist(), strict=True):
            entry.fit, entry.match = fit, match

    def _ranked(self, pools: Sequence[Candidates], weights: Weights) -> list[list[tuple[Entry, float]]]:
        """Each clip's candidates with their scores, best first."""
        settings, (candidates, entries, owners) = self._recipe.pool, _flattened(pools)
        scores = np.array([entry.fit for entry in entries])
        if settings.pick == "consensus":
            log_shares = np.log([votes for pool in pools for votes in pool.votes(weights)])
            log_shares += settings.evaluator_weight * scores
            log_shares += settings.match_weight * np.array([entry.match for entry in entries])
            scores = picker.consensus(candidates, owners, log_shares, self._memory.idf)
            if settings.plain_weight:
                scores *= picker.consensus(candidates, owners, log_shares, Idf.flat()) ** settings.plain_weight
        scored = zip(entries, scores.tolist(), strict=True)
        return [sorted((next(scored) for _ in pool.entries), key=self._rank) for pool in pools]

    def _rank(self, scored: tuple[Entry, float]) -> tuple[bool, float]:
        # Rounded, so that the last bits of a sum, which vary with the batch, do not decide a tie.
        return self._recipe.pool.fluent_only and not is_fluent(scored[0].text), -round(scored[1], 6)


def _flattened(pools: Sequence[Candidates]) -> tuple[list[tuple[str, ...]], list[Entry], np.ndarray]:
    """The words and the entry of every candidate, and the index of its pool."""
    owners = np.repeat(np.arange(len(pools)), [len(pool.entries) for pool in pools])
    return [key for pool in pools for key in pool.entries], [e for pool in pools for e in pool.entries.values()], owners
