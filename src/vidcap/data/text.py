"""Split captions into words, for training and for scoring alike.

The rules follow the Penn Treebank tokenizer that caption benchmarks use, without needing Java: lower case, clitics
apart, and sentence punctuation dropped. Letters of every script keep their marks. Chinese and Japanese are
written without spaces, so each of their characters counts as a word.
"""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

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

IDEOGRAPH = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]\p{M}*")
_UNSPACED_LETTERS = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]+")
_LONGEST_WORD = 12  # letters, on average
# A full stop ends a sentence unless it ends an initial or a title.
_SENTENCE_END = regex.compile(
    r"""(?: (?<!\b(?:\p{L}|mrs?|ms|dr|st|vs|jr)) \. | [!?] ) ["'\p{Pf}\p{Pe}]* (?=\s) | [\u3002\uff01\uff1f\u0964]""",
    regex.VERBOSE | regex.IGNORECASE,
)


def tokenize(caption: str, by_character: bool = True) -> list[str]:
    """The tokens that are scored. Without `by_character`, Chinese and Japanese are split only at spaces."""
    text = _FUSED.sub(r"\g<0> ", caption.lower())
    if _PLAIN.fullmatch(text):
        return text.split()
    text = _DETACH.sub(" ", unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY))
    if by_character:
        text = IDEOGRAPH.sub(r" \g<0> ", text)
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text)]


def words(caption: str, by_character: bool = True) -> list[str]:
    """The tokens that a model may say."""
    return [token for token in tokenize(caption, by_character) if token[0] != "-"]


def as_written(caption: str) -> tuple[list[str], list[str], list[str]]:
    """A caption's words, the form that each has in it, and the text before each and after the last."""
    text = unicodedata.normalize("NFC", caption).replace("\u00ad", "")
    lower = text.lower().translate(_TYPOGRAPHY)
    places = [place for place, character in enumerate(text) for _ in character.lower()] + [len(text)]
    said, cuts, end = words(text), [0], 0
    for word in said:
        start = lower.index(word, end)
        cuts += [places[start], places[end := start + len(word)]]
    pieces = [text[start:stop] for start, stop in pairwise([*cuts, len(text)])]
    return said, pieces[1::2], pieces[::2]


def sentence(tokens: Sequence[str]) -> str:
    """Text that splits into these words again."""
    return _ATTACH.sub("", " ".join(tokens))


def sentences(text: str) -> list[str]:
    """The sentences of a paragraph, each with its closing punctuation."""
    cuts = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [part for start, end in pairwise(cuts) if (part := text[start:end].strip())]


def why_not_words(caption: str) -> str | None:
    """Why a caption cannot be split into words, if it cannot."""
    if not caption.isascii():
        lengths = [len(run) for run in _UNSPACED_LETTERS.findall(caption)]
        if 2 * sum(lengths) > sum(map(str.isalpha, caption)) and sum(lengths) > _LONGEST_WORD * len(lengths):
            return "cannot be split into words, as it is written without spaces; put spaces between its words"
    return None
