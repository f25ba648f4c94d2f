"""Self-critical training (Rennie and others, 2017): favour the sampled captions that score above their peers."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vidcap import hardware
from vidcap.models.data import Split
from vidcap.models.generators.lstm.network import IGNORED, LstmNetwork
from vidcap.models.generators.lstm.search import beam_search, sample
from vidcap.models.inputs import select
from vidcap.models.training.trainer import Task
from vidcap.scoring.cider import Cider, Idf
from vidcap.scoring.ngrams import Ngrams
from vidcap.scoring.per_clip import References
from vidcap.settings.sections import Training

_SAMPLES = 5  # for each clip; their mean reward is the baseline
_CLIPS = 32  # in a batch


def tuning_settings(settings: Training) -> Training:
    """An example is now a clip, not a caption, so epochs are short."""
    return replace(settings, rate=settings.rate / 10, batch=_CLIPS, dropout=0.0, patience=settings.patience + 2)


def _as_words(rows: Any) -> list[list[str]]:
    """The metric only compares words, so their numbers serve."""
    return [[str(number) for number in row if number] for row in rows.tolist()]


class _Captions:
    def __init__(self, split: Split) -> None:
        self._sentences = split.sentences
        self.clips, starts = np.unique(split.sentences.clips, return_index=True)
        self._bounds = np.append(starts, len(split.sentences))

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> list[list[str]]:
        return _as_words(self._sentences.padded(np.arange(self._bounds[index], self._bounds[index + 1])))


def _draw(logits: Tensor, _: Tensor) -> Tensor:
    cumulative = logits.softmax(dim=1).cumsum(dim=1)
    return torch.searchsorted(cumulative, torch.rand_like(cumulative[:, :1]).clamp_(min=1e-9) * cumulative[:, -1:])[
        :, 0
    ]


def self_critical_task(label: str, model: LstmNetwork, train: Split, val: Split) -> Task:
    """The reward is CIDEr-D. `model` has been trained on likelihood; validation is the CIDEr of its greedy captions."""
    device, model.dropout.p = hardware.device(), 0.0
    max_words = int(train.sentences.lengths.max())
    captions, held_out = _Captions(train), _Captions(val)
    idf = Idf.of_clips(len(captions), captions.__getitem__)
    tensors, val_tensors = model.inputs.tensors(train.clips), model.inputs.tensors(val.clips)
    truth = References([held_out[index] for index in range(len(held_out))])

    def loss(indices: np.ndarray) -> Tensor:
        context = model.context(select(tensors, captions.clips[indices], device))
        drawn = sample(model, context, len(indices), _SAMPLES, max_words, _draw).flatten(0, 1).cpu().numpy()
        references = [captions[index] for index in indices]
        groups = np.repeat(np.arange(len(indices)), [len(clip) for clip in references])
        cider = Cider(Ngrams.of([caption for clip in references for caption in clip]), groups, idf)
        owners = np.repeat(np.arange(len(indices)), _SAMPLES)
        rewards = cider.scores(Ngrams.of(_as_words(drawn)), owners).reshape(-1, _SAMPLES)
        advantages = torch.from_numpy(rewards - rewards.mean(axis=1, keepdims=True)).float().flatten().to(device)
        logits, targets, sentences = model(context, drawn, owners)
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        return (losses * advantages[sentences]).sum() / (targets != IGNORED).sum()

    def validate(model: Any) -> dict[str, float]:
        predicted = []
        for part in np.array_split(held_out.clips, -(-len(held_out) // (_CLIPS * _SAMPLES))):
            context = model.context(select(val_tensors, part, device))
            predicted += _as_words(beam_search(model, context, len(part), 1, max_words)[0][:, 0])
        return {"val_loss": -float(truth.cider(predicted, np.arange(len(predicted))).mean())}

    return Task(label, len(captions), loss, validate)
