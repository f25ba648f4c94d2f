"""BLEU-4, ROUGE-L and CIDEr clip by clip, fast enough for training and resampling, and equal to pycocoevalcap's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from vidcap.data.text import tokenize
from vidcap.scoring.cider import Cider, Idf
from vidcap.scoring.meteor import Meteor
from vidcap.scoring.ngrams import ORDERS, Ngrams, Sentence, look_up

_ROUGE_BETA = 1.2


@dataclass(frozen=True)
class ClipScores:
    cider: np.ndarray
    rouge: np.ndarray
    bleu_counts: np.ndarray  # (clips, 10): matched n-grams (4), n-grams (4), length, the nearest reference's length
    meteor: np.ndarray | None = None  # its mean is near the reported METEOR, which pools counts

    def totals(self, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Each metric over all clips, or over each row of (resamples, clips) counts."""
        weights = np.ones(len(self.cider)) if weights is None else weights
        counts = weights @ self.bleu_counts
        precisions = (counts[..., :4] + 1e-15) / (counts[..., 4:8] + 1e-9)
        ratio = (counts[..., 8] + 1e-15) / (counts[..., 9] + 1e-9)
        return {
            "BLEU-4": precisions.prod(axis=-1) ** (1 / ORDERS) * np.exp(np.minimum(0, 1 - 1 / ratio)),
            "ROUGE-L": weights @ self.rouge / weights.sum(axis=-1),
            "CIDEr": weights @ self.cider / weights.sum(axis=-1),
        } | ({} if self.meteor is None else {"METEOR": weights @ self.meteor / weights.sum(axis=-1)})


class References:
    """The reference captions of some clips, prepared once for any number of systems."""

    def __init__(self, clips: Sequence[Sequence[Sentence]]) -> None:
        self._clips = clips
        self._groups = np.repeat(np.arange(len(clips)), [len(clip) for clip in clips])
        self._ngrams = Ngrams.of(list(chain.from_iterable(clips)))
        self._cider = Cider(self._ngrams, self._groups, Idf.fit(self._ngrams, self._groups))

    @classmethod
    def of_captions(cls, clips: Sequence[Sequence[str]]) -> "References":
        return cls([[tokenize(caption) for caption in clip] for clip in clips])

    def cider(self, candidates: Sequence[Sentence], clips: np.ndarray) -> np.ndarray:
        """The CIDEr of any number of candidates, each for the clip of the given index."""
        return self._cider.scores(Ngrams.of(candidates), clips)

    def score(self, candidates: Sequence[Sentence]) -> ClipScores:
        """Score one candidate for each clip."""
        ngrams, clips = Ngrams.of(candidates), np.arange(len(self._clips))
        rouge = [_rouge(candidate, references) for candidate, references in zip(candidates, self._clips, strict=True)]
        return ClipScores(self._cider.scores(ngrams, clips), np.array(rouge), self._bleu_counts(ngrams, clips))

    def score_captions(self, captions: Sequence[str], meteor: Meteor | None = None) -> ClipScores:
        candidates = [tokenize(caption) for caption in captions]
        scores = self.score(candidates)
        if meteor:
            references = [[" ".join(reference) for reference in clip] for clip in self._clips]
            if meteors := meteor.score([" ".join(candidate) for candidate in candidates], references):
                return replace(scores, meteor=np.array(meteors[:-1]))
        return scores

    def _bleu_counts(self, ngrams: Ngrams, clips: np.ndarray) -> np.ndarray:
        _, matched = look_up(self._cider.slots, ngrams.slots(clips))
        cells = ngrams.sentence * ORDERS + ngrams.order
        hits, tries = (np.bincount(cells, weights, len(clips) * ORDERS) for weights in (matched, None))
        lengths = self._ngrams.lengths
        ranked = np.lexsort((lengths, np.abs(lengths - ngrams.lengths[self._groups]), self._groups))
        nearest = lengths[ranked[np.searchsorted(self._groups, clips)]]
        return np.column_stack([hits.reshape(-1, ORDERS), tries.reshape(-1, ORDERS), ngrams.lengths, nearest])


def _rouge(candidate: Sentence, references: Sequence[Sentence]) -> float:
    """Longest common subsequences by the bit-parallel method (Crochemore and others, 2001): one bit for each word."""
    places: dict[str, int] = {}
    for index, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << index
    full = (1 << len(candidate)) - 1
    precision = recall = 0.0
    for reference in references:
        row = full
        for word in reference:
            if word in places:
                match = row & places[word]
                row = (row + match) | (row - match)
        if common := len(candidate) - (row & full).bit_count():
            precision, recall = max(precision, common / len(candidate)), max(recall, common / len(reference))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision) if precision else 0.0
