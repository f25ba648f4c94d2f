"""The two ways in which a small model's captions most often read badly."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from vidcap.data.text import sentences, words

# English only. In another language these words are rare, and the check does nothing.
_DANGLING = {
    *("a", "an", "the", "his", "their", "its", "some", "very", "'s"),
    *("and", "or", "but", "as", "while", "that", "who", "which", "is", "are", "was", "were"),
    *("of", "to", "for", "from", "with", "by", "at", "in", "on", "into", "onto", "about"),
}
_SMALL = _DANGLING | {"her"}


def dangles(words: Sequence[str]) -> bool:
    return bool(words) and words[-1] in _DANGLING


def repeats(words: Sequence[str]) -> bool:
    """A word said twice running, or a pair of words said twice, unless it is only glue such as "in a"."""
    pairs = [pair for pair in pairwise(words) if pair[0] == pair[1] or not _SMALL.issuperset(pair)]
    return len(set(pairs)) < len(pairs) or any(first == second for first, second in pairs)


def words_by_sentence(caption: str) -> list[list[str]]:
    """Each sentence counts by itself. Chinese and Japanese double their characters freely, so they stay unsplit."""
    return [words(sentence, by_character=False) for sentence in sentences(caption)]


@lru_cache(maxsize=2**16)
def is_fluent(caption: str) -> bool:
    return not any(dangles(each) or repeats(each) for each in words_by_sentence(caption))
