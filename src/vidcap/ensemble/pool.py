"""One clip's candidate captions. Texts with the same words are one candidate, in the form that came first."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

Words = tuple[str, ...]


@dataclass
class Entry:
    text: str
    votes: Counter[str] = field(default_factory=Counter)  # by who proposed it
    fit: float = 0.0  # the evaluator's cosine with the clip
    match: float = 0.0  # the sum of the text encoders' cosines with the clip


@dataclass
class Candidates:
    best: dict[str, str] = field(default_factory=dict)  # each generator's own caption
    entries: dict[Words, Entry] = field(default_factory=dict)

    def add(self, words: Words, text: str, votes: int, source: str) -> None:
        self.entries.setdefault(words, Entry(text)).votes[source] += votes

    def votes(self, weights: Mapping[str, float]) -> list[float]:
        """Each candidate's. With weights, all the votes of a source add up to its weight, however many it casts."""
        if not weights:
            return [entry.votes.total() for entry in self.entries.values()]
        cast = Counter[str]()
        for entry in self.entries.values():
            cast.update(entry.votes)
        return [
            sum(weights[source] * votes / cast[source] for source, votes in entry.votes.items())
            for entry in self.entries.values()
        ]
