"""How well sentences fit clips, according to the text encoder of a backbone such as CLIP."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F

from vidcap.features.extractor import EmbedText
from vidcap.models.inputs import directions

_CHECKED_CLIPS, _LEAST_RANK = 200, 0.65


def checked_clips(count: int) -> slice:
    """The even sample of the training clips that is enough for `text_encoder_fits`."""
    return slice(None, None, -(-count // _CHECKED_CLIPS))


def text_encoder_fits(embed: EmbedText, frames: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> bool:
    """Whether the text encoder ranks training clips' own captions clearly above those of other clips.

    It does not for a language that it never learnt, or for precomputed features of another backbone.
    """
    sentences, videos = F.normalize(torch.from_numpy(embed([clip[0] for clip in captions]))), directions(frames)
    if len(videos) < 2 or videos.shape != sentences.shape:
        return False
    cosines = sentences @ videos.T
    return bool((cosines < cosines.diagonal()[:, None]).sum() >= _LEAST_RANK * len(videos) * (len(videos) - 1))
