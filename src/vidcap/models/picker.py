"""Score the candidates of each clip's pool."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional as F

from vidcap import hardware
from vidcap.data.text import sentence
from vidcap.models.evaluator import Evaluator
from vidcap.models.inputs import Clips
from vidcap.models.memory import mean_direction
from vidcap.models.pool import Words
from vidcap.models.vocabulary import RARE, Sentences, Vocabulary
from vidcap.scoring.cider import Cider, Idf
from vidcap.scoring.ngrams import Ngrams

EmbedText = Callable[[Sequence[str]], np.ndarray]

_SENTENCES_AT_ONCE = 512
_MATCH_CLIPS, _MATCH_RANK = 200, 0.65


def _distinct(candidates: Sequence[Words]) -> tuple[list[Words], list[int]]:
    """Each sentence once, shortest first, and where each candidate is among them. Clips share many."""
    places = {words: place for place, words in enumerate(sorted(dict.fromkeys(candidates), key=len))}
    return list(places), [places[words] for words in candidates]


@torch.no_grad()
def evaluator_fit(
    model: Evaluator,
    vocabulary: Vocabulary,
    keep_rare: bool,
    clips: Clips,
    candidates: Sequence[Words],
    owners: np.ndarray,
) -> np.ndarray:
    """The evaluator's cosine between each candidate and the clip that owns it."""
    device = hardware.device()
    distinct, places = _distinct(candidates)
    encoded = Sentences.of((0, vocabulary.encode(words, keep_rare) or [RARE]) for words in distinct)
    parts = np.array_split(np.arange(len(encoded)), -(-len(encoded) // _SENTENCES_AT_ONCE))
    sentences = torch.cat([model.sentences(torch.from_numpy(encoded.padded(part)).to(device)) for part in parts])
    videos = model.videos({name: tensor.to(device) for name, tensor in model.inputs.tensors(clips).items()})
    return (sentences[places] * videos[owners]).sum(dim=1).cpu().numpy()


def text_fit(
    embed: EmbedText, frames: Sequence[np.ndarray], candidates: Sequence[Words], owners: np.ndarray
) -> np.ndarray:
    """The backbone's own cosine between each candidate and the clip that owns it."""
    distinct, places = _distinct(candidates)
    sentences = F.normalize(torch.from_numpy(embed([sentence(words) for words in distinct])))
    return (sentences[places] * mean_direction(frames)[owners]).sum(dim=1).numpy()


def text_encoder_fits(embed: EmbedText, frames: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> bool:
    """Whether the text encoder ranks training clips' own captions clearly above those of other clips.

    It does not for a language that it never learnt, or for precomputed features of another backbone.
    """
    step = -(-len(captions) // _MATCH_CLIPS)
    sentences = F.normalize(torch.from_numpy(embed([clip[0] for clip in captions[::step]])))
    videos = mean_direction(frames[::step])
    if len(videos) < 2 or videos.shape != sentences.shape:
        return False
    cosines = sentences @ videos.T
    return bool((cosines < cosines.diagonal()[:, None]).sum() >= _MATCH_RANK * len(videos) * (len(videos) - 1))


def consensus(candidates: Sequence[Words], owners: np.ndarray, log_shares: np.ndarray, idf: Idf) -> np.ndarray:
    """Each candidate's expected CIDEr, if its clip's true captions were drawn from the pool in these shares."""
    highest = np.full(owners[-1] + 1, -np.inf)
    np.maximum.at(highest, owners, log_shares)
    shares = np.exp(log_shares - highest[owners])
    ngrams = Ngrams.of(candidates)
    return Cider(ngrams, owners, idf, shares / np.bincount(owners, shares)[owners]).scores(ngrams, owners)
