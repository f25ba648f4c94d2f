"""Have a pretrained generator read the leading candidates, so that a garbled one cannot win.

Garbled captions gather votes, since they are made of the likeliest words. A language model finds them unlikely.
"""

from collections.abc import Sequence

import numpy as np

from vidcap.ensemble.pool import Entry
from vidcap.models.data import Clips
from vidcap.models.generators.base import Judge

_LEADERS, _OWN = 12, 4  # it reads this many of all candidates, and of its own, which set the standard
_MOST_CHARACTERS = 4000  # that it reads of a clip's leaders, which bounds the memory for paragraphs


def shortfalls(judge: Judge, name: str, clip: Clips, ranked: Sequence[Entry]) -> np.ndarray:
    """How far each candidate's mean log-likelihood of a token is below the best. Infinite if it was not read."""
    lengths = np.cumsum([len(entry.text) for entry in ranked[:_LEADERS]])
    own = [at for at, entry in enumerate(ranked) if name in entry.votes]
    read = sorted({*np.flatnonzero(lengths <= _MOST_CHARACTERS).tolist(), *own[:_OWN]})
    means = np.full(len(ranked), -np.inf)
    means[read] = judge.log_likelihoods(clip, [ranked[at].text for at in read])
    return np.asarray(means.max() - means)
