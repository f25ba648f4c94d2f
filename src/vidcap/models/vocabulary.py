"""Words to numbers and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vidcap.data import text

END = 0  # also starts a sentence, and pads one
RARE = 1  # stands for a rare word in training, and is never generated


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]

    @classmethod
    def fit(cls, counts: Counter[str], min_count: int) -> "Vocabulary":
        common = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(common, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self.words) + 2

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, 2)}

    @cached_property
    def _by_character(self) -> bool:
        """Before format 3, users put spaces between Chinese or Japanese words, and a model learnt those words."""
        return all(len(text.words(word)) == 1 for word in self.words if text.IDEOGRAPH.search(word))

    def split(self, caption: str) -> list[str]:
        return text.words(caption, self._by_character)

    def encode(self, words: Iterable[str], keep_rare: bool) -> list[int]:
        numbers = [self._numbers.get(word, RARE) for word in words]
        return numbers if keep_rare else [number for number in numbers if number != RARE]

    def decode(self, numbers: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.words[number - 2] for number in numbers if number > RARE)


@dataclass(frozen=True)
class Sentences:
    """Encoded captions end to end, without padding, each with the index of its clip."""

    tokens: np.ndarray
    lengths: np.ndarray
    clips: np.ndarray

    @classmethod
    def of(cls, encoded: Iterable[tuple[int, Sequence[int]]]) -> "Sentences":
        tokens: list[int] = []
        lengths, clips = [], []
        for clip, numbers in encoded:
            tokens += numbers
            lengths.append(len(numbers))
            clips.append(clip)
        return cls(*(np.array(values, np.int32) for values in (tokens, lengths, clips)))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def padded(self, indices: np.ndarray) -> np.ndarray:
        """(sentences, longest + 1), each followed by at least one END."""
        lengths = self.lengths[indices]
        positions = np.arange(lengths.max() + 1)
        inside = positions < lengths[:, None]
        table = np.full(inside.shape, END, np.int64)
        table[inside] = self.tokens[(self._starts[indices, None] + positions)[inside]]
        return table
