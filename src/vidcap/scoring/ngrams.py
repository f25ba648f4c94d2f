"""The n-grams of many sentences as flat arrays, which is what makes the metrics fast."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np

ORDERS = 4
Sentence = Sequence[str]

_ODD = np.uint64(0x9E3779B97F4A7C15)


@lru_cache(maxsize=2**17)
def _word_key(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())


def combine(keys: np.ndarray, more: np.ndarray) -> np.ndarray:
    """A 64-bit key for each pair. Keys are stored with models, so this must never change."""
    mixed = keys * _ODD
    return (mixed ^ (mixed >> np.uint64(32))) * _ODD + more.astype(np.uint64)


@dataclass(frozen=True)
class Ngrams:
    """One entry for each occurrence of an n-gram."""

    lengths: np.ndarray  # of each sentence, in words
    sentence: np.ndarray
    order: np.ndarray  # n - 1
    key: np.ndarray  # a hash of the words
    repeat: np.ndarray  # how often the n-gram has already occurred in its sentence
    count: np.ndarray  # how often it occurs there in all

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Ngrams":
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        words = np.fromiter(map(_word_key, chain.from_iterable(sentences)), np.uint64, lengths.sum())
        owner = np.repeat(np.arange(len(sentences)), lengths)
        keys, starts = [words], [np.arange(len(words))]
        remaining = np.cumsum(lengths)[owner] - starts[0]
        for n in range(1, ORDERS):
            longer = remaining[starts[-1]] > n
            starts.append(starts[-1][longer])
            keys.append(combine(keys[-1][longer], words[starts[-1] + n]))
        key, sentence = np.concatenate(keys), owner[np.concatenate(starts)]
        order = np.repeat(np.arange(ORDERS), [len(part) for part in keys])

        identity = combine(key, sentence)
        ranked = np.argsort(identity)
        identity = identity[ranked]
        first = np.flatnonzero(np.r_[True, identity[1:] != identity[:-1]][: len(identity)])
        sizes = np.diff(first, append=len(identity))
        repeat, count = np.empty_like(order), np.empty_like(order)
        repeat[ranked], count[ranked] = np.arange(len(key)) - np.repeat(first, sizes), np.repeat(sizes, sizes)
        return cls(lengths, sentence, order, key, repeat, count)

    def slots(self, groups: np.ndarray) -> np.ndarray:
        """A key for each (sentence's group, n-gram, repeat). Two sentences share min(count, count) slots of an
        n-gram, so the clipped counts of BLEU and CIDEr-D become plain matches."""
        return combine(combine(self.key, self.repeat), groups[self.sentence])


def look_up(table: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key is in a sorted table, and whether it is there at all."""
    if len(table) == 0:
        return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
    ranked = np.argsort(keys)  # searching in order stays in the cache
    places = np.empty(len(keys), np.int64)
    places[ranked] = np.searchsorted(table, keys[ranked]).clip(max=len(table) - 1)
    return places, table[places] == keys
