"""Write an LSTM's words as the training captions do: with their capitals, punctuation and spacing.

The LSTM learns lower-case words, as the metrics count them, so that few captions go further.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

from vidcap.data.text import IDEOGRAPH, as_written, sentence, sentences, words
from vidcap.models.vocabulary import Vocabulary
from vidcap.storage import read_json, write_json

_MOST_CAPTIONS = 50_000  # an even sample of more is enough
_EDGE = ""  # stands for a word before the first and after the last
_PAIRED = ("()", "[]", "{}", "\u201c\u201d", "\u00ab\u00bb", "\uff08\uff09", "\u300c\u300d", "\u300a\u300b", '""')

Written = Sequence[str]  # two neighbouring words as they are written, and between them the text that parts them


@dataclass(frozen=True)
class Spelling:
    forms: dict[str, str]  # a word's usual form within a sentence, if that is not lower case
    capitals: bool  # whether a sentence begins with one
    ending: str
    ideograph_gap: str
    pairs: dict[str, Written]  # by two words with a space between, how they are written if the rules above differ

    @classmethod
    def fit(cls, clips: Sequence[Sequence[str]], vocabulary: Vocabulary) -> "Spelling":
        captions, known = [caption for clip in clips for caption in clip], {*vocabulary.words, _EDGE}
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        pairs: dict[tuple[str, str], Counter[tuple[str, str, str]]] = defaultdict(Counter)
        capitals, endings, ideograph_gaps = Counter[bool](), Counter[str](), Counter[str]()
        for caption in captions[:: -(-len(captions) // _MOST_CAPTIONS)]:
            said, written, gaps = as_written(caption)
            for at, (word, form) in enumerate(zip(said, written, strict=True)):
                if at == 0 or _ends_sentence(written[at - 1] + gaps[at]):
                    if form[0].isupper() or form.islower():
                        capitals[form[0].isupper()] += 1
                    written[at] = form = word if form == word.capitalize() else form
                    forms[word][form] += 0  # a capital here does not show whether the word is a name
                else:
                    forms[word][form] += 1
                    if IDEOGRAPH.match(word) and not gaps[at].strip():
                        ideograph_gaps[gaps[at]] += 1
            endings[gaps[-1].lstrip("".join(pair[1] for pair in _PAIRED))] += 1
            neighbours = zip(pairwise([_EDGE, *said, _EDGE]), pairwise([_EDGE, *written, _EDGE]), gaps, strict=True)
            for pair, (left, right), gap in neighbours:
                if known.issuperset(pair):
                    pairs[pair][left, gap, right] += 1
        usual = {word: form for word in forms if word in known and (form := _commonest(forms[word])) != word}
        rules = cls(usual, capitals[True] > capitals[False], _commonest(endings), _commonest(ideograph_gaps), {})
        found = {pair: max(counts, key=counts.__getitem__) for pair, counts in pairs.items()}
        return replace(
            rules, pairs={" ".join(pair): way for pair, way in found.items() if way != rules._by_rule(*pair)}
        )

    def write(self, said: Sequence[str]) -> str:
        """Text that splits into these words again."""
        ways = [self.pairs.get(" ".join(pair)) or self._by_rule(*pair) for pair in pairwise([_EDGE, *said, _EDGE])]
        text = ways[0][1]
        for at, (word, (before, after)) in enumerate(zip(said, pairwise(ways), strict=True)):
            usual = self.forms.get(word, word)
            form = next((form for form in (after[0], before[2]) if form not in (usual, word)), usual)
            if self.capitals and form.islower() and (at == 0 or _ends_sentence(text)):
                form = form.capitalize()
            text += form + (after[1].removeprefix(".") if form.endswith(".") else after[1])
        for opening, closing in (tuple(pair) for pair in _PAIRED):
            if text.count(opening) != text.count(closing) or (opening == closing and text.count(opening) % 2):
                text = text.replace(opening, "").replace(closing, "")
        return text.strip() if words(text) == list(said) else sentence(said)

    def _by_rule(self, left: str, right: str) -> Written:
        if _EDGE in (left, right):
            gap = "" if left == _EDGE else self.ending
        elif IDEOGRAPH.match(left) or IDEOGRAPH.match(right):
            gap = self.ideograph_gap
        else:
            gap = " " if " " in sentence([left, right]) else ""
        return self.forms.get(left, left), gap, self.forms.get(right, right)

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Spelling":
        return cls(**read_json(path))


def _commonest(counts: Counter[str]) -> str:
    return max(counts, key=counts.__getitem__, default="")


def _ends_sentence(text: str) -> bool:
    return len(sentences(text + "x")) > len(sentences(text))
