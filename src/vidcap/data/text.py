"""Split captions into words, for training and for scoring alike.

The rules follow the Penn Treebank tokenizer that caption benchmarks use, without needing Java: lower case, clitics
apart, and sentence punctuation dropped. Letters of every script keep their marks.
"""

import unicodedata
from collections.abc import Sequence

import regex

_PIECE = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d]*"
_CLITIC = r"(?:n't|'(?:s|m|d|re|ve|ll))(?![\p{L}\p{N}])"
_DETACH = regex.compile(rf"(?<=[\p{{L}}\p{{N}}])(?={_CLITIC})")
_FUSED = regex.compile(r"\b(?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|lem(?=me\b)|gim(?=me\b))")
_TOKEN = regex.compile(
    rf"""{_CLITIC}
    | (?:\p{{L}}\.){{2,}}                     # u.s.
    | (?:mrs?|ms|dr|st|vs|etc|jr)\.
    | \d+(?:[.,:]\d+)+(?:-{_PIECE})*          # 1,000 and 3.5-inch
    | [@#]?{_PIECE}(?:[-/_'.@]{_PIECE})*      # t-shirt, and/or, o'clock
    | [()\[\]{{}}\p{{S}}&%#@*/\\]""",
    regex.VERBOSE,
)
# The benchmarks' list of punctuation to drop misses brackets, so these count as words in published scores.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_TYPOGRAPHY = str.maketrans({"\u2019": "'", "\u2010": "-", "\u2011": "-", "\u00ad": None, "\u200b": " "})
_PLAIN = regex.compile(r"[a-z0-9 ]*")
_ATTACH = regex.compile(rf" (?={_CLITIC})")

_IDEOGRAPHS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]+")
_UNSPACED_LETTERS = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]+")


def tokenize(caption: str) -> list[str]:
    """The tokens that are scored."""
    text = _FUSED.sub(r"\g<0> ", caption.lower())
    if _PLAIN.fullmatch(text):
        return text.split()
    text = _DETACH.sub(" ", unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY))
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text)]


def words(caption: str) -> list[str]:
    """The tokens that a model may say."""
    return [token for token in tokenize(caption) if token[0] != "-"]


def sentence(tokens: Sequence[str]) -> str:
    """Text that splits into these words again."""
    return _ATTACH.sub("", " ".join(tokens))


def why_not_words(caption: str) -> str | None:
    """Why a caption cannot be split into words, if it cannot."""
    if not caption.isascii():
        letters = sum(character.isalpha() for character in caption)
        for script, longest_word in ((_IDEOGRAPHS, 4), (_UNSPACED_LETTERS, 12)):
            lengths = [len(run) for run in script.findall(caption)]
            if 2 * sum(lengths) > letters and sum(lengths) > longest_word * len(lengths):
                return "cannot be split into words, as it is written without spaces; put spaces between its words"
    return None
