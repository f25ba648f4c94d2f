"""Score the candidates of each clip's pool."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap import hardware
from vidcap.data.text import sentence
from vidcap.ensemble.pool import Words
from vidcap.features.extractor import EmbedText
from vidcap.models.data import Clips
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.inputs import directions
from vidcap.models.vocabulary import RARE, Sentences, Vocabulary
from vidcap.scoring.cider import Cider, Idf
from vidcap.scoring.ngrams import Ngrams

_SENTENCES_AT_ONCE = 512


def _distinct(candidates: Sequence[Words]) -> tuple[list[Words], list[int]]:
    """Each sentence once, shortest first, and where each candidate is among them. Clips share many."""
    places = {words: place for place, words in enumerate(sorted(dict.fromkeys(candidates), key=len))}
    return list(places), [places[words] for words in candidates]


@torch.no_grad()
def evaluator_fit(
    model: EvaluatorNetwork,
    vocabulary: Vocabulary,
    keep_rare: bool,
    clip: Clips,
    candidates: Sequence[Words],
) -> np.ndarray:
    """The evaluator's cosine between one clip and each of its candidates."""
    device = hardware.device()
    distinct, places = _distinct(candidates)
    encoded = Sentences.of((0, vocabulary.encode(words, keep_rare) or [RARE]) for words in distinct)
    parts = np.array_split(np.arange(len(encoded)), -(-len(encoded) // _SENTENCES_AT_ONCE))
    sentences = torch.cat([model.sentences(torch.from_numpy(encoded.padded(part)).to(device)) for part in parts])
    videos = model.videos({name: tensor.to(device) for name, tensor in model.inputs.tensors(clip).items()})
    return (sentences[places] * videos).sum(dim=1).cpu().numpy()


def text_match(
    embed: EmbedText, frames: Sequence[np.ndarray], centre: Tensor, candidates: Sequence[Words], owners: np.ndarray
) -> np.ndarray:
    """How much better a text encoder finds that each candidate fits its clip than the average training clip.

    The plain cosine would favour sentences that fit any video.
    """
    distinct, places = _distinct(candidates)
    sentences = F.normalize(torch.from_numpy(embed([sentence(words) for words in distinct])))
    return (sentences[places] * (directions(frames) - centre)[owners]).sum(dim=1).numpy()


def consensus(candidates: Sequence[Words], owners: np.ndarray, log_shares: np.ndarray, idf: Idf) -> np.ndarray:
    """Each candidate's expected CIDEr, if its clip's true captions were drawn from the pool in these shares."""
    highest = np.full(owners[-1] + 1, -np.inf)
    np.maximum.at(highest, owners, log_shares)
    shares = np.exp(log_shares - highest[owners])
    ngrams = Ngrams.of(candidates)
    return Cider(ngrams, owners, idf, shares / np.bincount(owners, shares)[owners]).scores(ngrams, owners)
