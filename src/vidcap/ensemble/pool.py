"""One clip's candidate captions. Texts with the same words are one candidate, in the form that came first."""

from dataclasses import dataclass, field

from vidcap.data.text import words

Words = tuple[str, ...]


@dataclass
class Entry:
    text: str
    votes: float = 0
    sources: list[str] = field(default_factory=list)


@dataclass
class Candidates:
    best: dict[str, str] = field(default_factory=dict)  # each generator's own caption
    entries: dict[Words, Entry] = field(default_factory=dict)

    def add(self, text: str, votes: float, source: str) -> None:
        entry = self.entries.setdefault(tuple(words(text)), Entry(text))
        entry.votes += votes
        if source not in entry.sources:
            entry.sources.append(source)
