"""How well each word of the vocabulary fits a clip, according to the backbone's own text encoder.

A few hundred clips cannot teach a generator what most words look like, but the backbone already knows. The generator
adds these matches to its logits, and has only to learn where in a sentence to trust them.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.features.extractor import EmbedText
from vidcap.features.table import checksum
from vidcap.models.data import TrainingJob
from vidcap.models.inputs import direction
from vidcap.models.text_match import checked_clips, text_encoder_fits
from vidcap.models.vocabulary import Vocabulary
from vidcap.progress import say
from vidcap.software import code_hash
from vidcap.storage import digest, replacing

_PROMPT = "a video of {}"


def lexicon(name: str, job: TrainingJob, proven: bool = False) -> np.ndarray:
    """(tokens, size). All zeros, which match nothing, if the feature has no text encoder that suits the captions.

    A text encoder is `proven` if it passed that check for the parent, whose network has learnt to rely on it.
    """
    extractor, frames, captions = job.extractors[name], job.train.clips.features[name], job.train.captions
    frames, captions = frames[sample := checked_clips(len(captions))], captions[sample]
    inputs = [extractor.key, extractor.precision, list(map(checksum, frames)), captions, job.vocabulary.words, proven]
    cached = job.state / "lexicons" / f"{digest([code_hash(__name__), inputs])}.npy"  # for other generators and seeds
    if not cached.exists():
        vectors = np.zeros((len(job.vocabulary), frames[0].shape[1]), np.float32)
        if (embed := extractor.settings.text_embedder(extractor)) and (
            proven or text_encoder_fits(embed, frames, captions)
        ):
            say(f"{name}: embedding {len(job.vocabulary.words):,} words.")
            vectors = word_vectors(embed, job.vocabulary)
        with replacing(cached) as draft:
            np.save(draft, vectors)
    if not (vectors := np.load(cached)).any():
        say(f"'{name}' has no text encoder that suits these clips and captions, so {job.name} goes without it.")
    return np.asarray(vectors)


def word_vectors(embed: EmbedText, vocabulary: Vocabulary) -> np.ndarray:
    """(tokens, size), less what all words have in common. The special tokens get zeros."""
    vectors = F.normalize(torch.from_numpy(embed([_PROMPT.format(word) for word in vocabulary.words])))
    return F.pad(vectors - vectors.mean(dim=0), (0, 0, len(vocabulary) - len(vectors), 0)).numpy()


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
