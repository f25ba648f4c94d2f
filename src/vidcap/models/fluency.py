"""The two ways in which a small model's captions most often read badly."""

from collections.abc import Sequence

# English only. In another language these words are rare, and the check does nothing.
_DANGLING = frozenset(
    [
        "a",
        "an",
        "the",
        "and",
        "or",
        "but",
        "of",
        "to",
        "for",
        "from",
        "with",
        "by",
        "at",
        "in",
        "on",
        "into",
        "onto",
        "about",
        "as",
        "is",
        "are",
        "was",
        "were",
        "his",
        "their",
        "its",
        "while",
        "that",
        "who",
        "which",
        "some",
        "very",
        "'s",
    ]
)
_SMALL = _DANGLING | {"her"}


def dangles(words: Sequence[str]) -> bool:
    return bool(words) and words[-1] in _DANGLING


def repeats(words: Sequence[str]) -> bool:
    """A word said twice running, or a pair of words said twice, unless it is only glue such as "in a"."""
    pairs = [pair for pair in zip(words, words[1:], strict=False) if pair[0] == pair[1] or not _SMALL.issuperset(pair)]
    return len(set(pairs)) < len(pairs) or any(first == second for first, second in pairs)


def is_fluent(words: Sequence[str]) -> bool:
    return not dangles(words) and not repeats(words)
