"""How well each word of the vocabulary fits a clip, in the eyes of the backbone's own text encoder.

A few hundred clips cannot teach a generator what most words look like, but the backbone already knows. The generator
adds these matches to its logits, and has only to learn where in a sentence to trust them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.models.vocabulary import Vocabulary

EmbedText = Callable[[Sequence[str]], np.ndarray]

_PROMPT = "a video of {}"
_CHECKED_CLIPS, _LEAST_RANK = 200, 0.65


def direction(rows: Tensor) -> Tensor:
    """(..., rows, size) -> (..., size): the unit vector along the mean of the rows' unit vectors."""
    return F.normalize(F.normalize(rows, dim=-1).mean(dim=-2), dim=-1)


def directions(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.stack([direction(torch.tensor(array)) for array in arrays])


def word_vectors(embed: EmbedText, vocabulary: Vocabulary) -> np.ndarray:
    """(tokens, size), less what all words have in common. The special tokens get zeros."""
    vectors = F.normalize(torch.from_numpy(embed([_PROMPT.format(word) for word in vocabulary.words])))
    return F.pad(vectors - vectors.mean(dim=0), (0, 0, len(vocabulary) - len(vectors), 0)).numpy()


def text_encoder_fits(embed: EmbedText, frames: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> bool:
    """Whether the text encoder ranks training clips' own captions clearly above those of other clips.

    It does not for a language that it never learnt, or for precomputed features of another backbone.
    """
    step = -(-len(captions) // _CHECKED_CLIPS)
    sentences = F.normalize(torch.from_numpy(embed([clip[0] for clip in captions[::step]])))
    videos = directions(frames[::step])
    if len(videos) < 2 or videos.shape != sentences.shape:
        return False
    cosines = sentences @ videos.T
    return bool((cosines < cosines.diagonal()[:, None]).sum() >= _LEAST_RANK * len(videos) * (len(videos) - 1))


class WordMatch(nn.Module):
    centre: Tensor
    vectors: Tensor

    def __init__(self, size: int, words: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("vectors", torch.zeros(words, size))

    def fit(self, vectors: Tensor, rows: Tensor) -> None:
        """Scale each word's match to a mean of 0 and a variance of 1 over the training clips."""
        clips = torch.cat([direction(part) for part in rows.split(4096)])
        self.centre = clips.mean(dim=0)
        variances = (vectors @ clips.T.cov(correction=0).reshape(len(self.centre), -1) * vectors).sum(dim=1)
        self.vectors = vectors * torch.where(variances > 1e-12, variances.rsqrt(), 0)[:, None]

    def forward(self, rows: Tensor) -> Tensor:
        """(clips, rows, size), as extracted -> (clips, words)"""
        return (direction(rows) - self.centre) @ self.vectors.T
