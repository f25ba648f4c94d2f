"""CIDEr-D for many sentences at once, equal to pycocoevalcap's CIDEr."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from vidcap.scoring.ngrams import ORDERS, Ngrams, Sentence, combine, look_up

_SIGMA = 6.0  # of the length penalty, in words
_SAMPLED_CLIPS = 10_000


@dataclass(frozen=True)
class Idf:
    """How rare each n-gram is among clips. Those of one clip or none weigh the same, so they are not stored."""

    keys: np.ndarray
    clip_counts: np.ndarray
    clips: int

    @classmethod
    def fit(cls, references: Ngrams, groups: np.ndarray) -> "Idf":
        _, once = np.unique(combine(references.key, groups[references.sentence]), return_index=True)
        keys, counts = np.unique(references.key[once], return_counts=True)
        return cls(keys[counts > 1], counts[counts > 1], len(np.unique(groups)))

    @classmethod
    def of_clips(cls, count: int, captions_of: Callable[[int], Sequence[Sentence]]) -> "Idf":
        """Fit on clips 0 to `count`, or on an even sample of very many, which bounds the time and memory."""
        clips = [captions_of(index) for index in range(0, count, -(-count // _SAMPLED_CLIPS))]
        groups = np.repeat(np.arange(len(clips)), [len(clip) for clip in clips])
        return cls.fit(Ngrams.of([caption for clip in clips for caption in clip]), groups)

    @classmethod
    def flat(cls) -> "Idf":
        """All n-grams weigh the same, as they do in BLEU."""
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), 2)

    def weights(self, ngrams: Ngrams) -> np.ndarray:
        """Each occurrence's idf, over the norm of its sentence's tf-idf vector of that order."""
        places, known = look_up(self.keys, ngrams.key)
        idf = np.full(len(places), np.log(self.clips))
        idf[known] -= np.log(self.clip_counts[places[known]])
        vector = ngrams.sentence * ORDERS + ngrams.order
        norms = np.sqrt(np.bincount(vector, ngrams.count * idf**2))
        return idf / np.where(norms > 0, norms, 1)[vector]


class Cider:
    """References, each of one group (a clip), ready to score any number of candidates."""

    def __init__(self, references: Ngrams, groups: np.ndarray, idf: Idf, shares: np.ndarray | None = None) -> None:
        """`shares` weighs the references of a group and sums to 1 over it; by default they count equally."""
        self._idf = idf
        shares = 1 / np.bincount(groups)[groups] if shares is None else shares
        self.slots, rows = np.unique(references.slots(groups), return_inverse=True)
        # References of one length share a length penalty, so they can be summed before any candidate is seen.
        self._lengths, columns = np.unique((references.lengths - 1).clip(min=0), return_inverse=True)
        values = idf.weights(references) * references.count * shares[references.sentence]
        self._sums = sparse.csr_array(
            (values, (rows, columns[references.sentence])), shape=(len(self.slots), len(self._lengths))
        )

    def scores(self, candidates: Ngrams, groups: np.ndarray) -> np.ndarray:
        places, shared = look_up(self.slots, candidates.slots(groups))
        matches = sparse.csr_array(
            (self._idf.weights(candidates)[shared], (candidates.sentence[shared], places[shared])),
            shape=(len(groups), len(self.slots)),
        )
        gaps = (candidates.lengths - 1).clip(min=0)[:, None] - self._lengths
        by_length = (matches @ self._sums).toarray() * np.exp(-(gaps**2) / (2 * _SIGMA**2))
        return np.asarray(10 / ORDERS * by_length.sum(axis=1))
