"""Gather each clip's candidate captions from the generators and from similar training clips."""

from collections import Counter
from dataclasses import dataclass, field

import torch

from vidcap import hardware
from vidcap.models.generator import Generator
from vidcap.models.inputs import Clips
from vidcap.models.search import beam_search, sample, shared_draws
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.settings import Pool

Words = tuple[str, ...]


@dataclass
class Candidates:
    """One clip's pool."""

    best: dict[str, Words] = field(default_factory=dict)  # each generator's own caption
    votes: Counter[Words] = field(default_factory=Counter)  # how often each candidate was proposed
    sources: dict[Words, list[str]] = field(default_factory=dict)

    def add(self, words: Words, source: str) -> None:
        self.votes[words] += 1
        if source not in self.sources.setdefault(words, []):
            self.sources[words].append(source)


@torch.no_grad()
def propose(
    name: str,
    model: Generator,
    clips: Clips,
    pools: list[Candidates],
    settings: Pool,
    vocabulary: Vocabulary,
    max_words: int,
    seed: int | None,
) -> None:
    """Record a generator's best caption for each clip. With a seed, it is a member, and adds to the pools."""
    context = model.context({key: value.to(hardware.device()) for key, value in model.inputs.tensors(clips).items()})
    beams, totals = beam_search(model, context, len(clips), settings.beam, max_words)
    found = totals.isfinite().sum(dim=1).tolist()
    samples: list[list[list[int]]] = [[]] * len(clips)
    if seed is not None and settings.samples:
        draw = shared_draws(settings.samples, settings.temperature, seed)
        samples = sample(model, context, len(clips), settings.samples, max_words, draw).tolist()
    for pool, beam, count, drawn in zip(pools, beams.tolist(), found, samples, strict=True):
        pool.best[name] = vocabulary.decode(beam[0])
        if seed is not None:
            for numbers in beam[: count if settings.all_beams else 1] + drawn:
                pool.add(vocabulary.decode(numbers), name)
