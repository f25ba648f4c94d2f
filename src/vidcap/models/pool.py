"""Gather each clip's candidate captions from the generators and from similar training clips."""

from collections import Counter
from dataclasses import dataclass, field

from vidcap import hardware
from vidcap.models.generator import Context, Generator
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


@dataclass(frozen=True)
class Proposer:
    """Asks generators for captions of some clips."""

    clips: Clips
    settings: Pool
    vocabulary: Vocabulary
    max_words: int

    def _context(self, model: Generator) -> Context:
        tensors = model.inputs.tensors(self.clips)
        return model.context({name: tensor.to(hardware.device()) for name, tensor in tensors.items()})

    def beams(self, model: Generator) -> list[list[Words]]:
        """Each clip's most likely captions, best first."""
        beams, totals = beam_search(model, self._context(model), len(self.clips), self.settings.beam, self.max_words)
        found = totals.isfinite().sum(dim=1).tolist()
        return [
            list(map(self.vocabulary.decode, beam[:count])) for beam, count in zip(beams.tolist(), found, strict=True)
        ]

    def samples(self, model: Generator, seed: int) -> list[list[Words]]:
        count, draw = self.settings.samples, shared_draws(self.settings.samples, seed)
        drawn = sample(model, self._context(model), len(self.clips), count, self.max_words, draw)
        return [list(map(self.vocabulary.decode, clip)) for clip in drawn.tolist()]
