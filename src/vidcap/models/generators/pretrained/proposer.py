"""A pretrained generator's captions, and its opinion of other generators' captions."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import regex
import torch

from vidcap.data.text import sentences, words
from vidcap.features.extractor import Extractors
from vidcap.models.cuda_graphs import Graphs
from vidcap.models.data import Clips
from vidcap.models.generators.base import Proposal
from vidcap.models.generators.pretrained import ADAPTER, Pretrained
from vidcap.models.generators.pretrained.adapter import merge
from vidcap.models.generators.pretrained.network import LanguageModel
from vidcap.models.generators.pretrained.search import Found, Search
from vidcap.models.training.checkpoint import load_groups
from vidcap.settings.sections import Pool

_UNTUNED_TOKENS = 60
_HALF_A_CHARACTER = "\ufffd"  # a token may be one byte of a character
_LAST_CLAUSE = regex.compile(r"(?<=.)[,;:][^,;:]*$")
_ENDED = regex.compile(r"\p{Sentence_Terminal}\P{L}*$")


class Tuned:
    categories: Sequence[str] = ()

    def __init__(self, design: Pretrained, extractors: Extractors, folder: Path) -> None:
        self._design, self._model = design, LanguageModel.of(design, extractors)
        groups, note = load_groups(folder / ADAPTER)
        merge(self._model.decoder, groups["adapter"])
        self._model.freeze(extractors[design.tokens[0]].precision)
        self._search, self._graphs = Search(self._model, note["max_tokens"], design.temperature), Graphs()

    def propose(self, clips: Clips, pool: Pool, seed: int) -> list[Proposal]:
        """It has its own number of samples, since each costs far more than an LSTM's."""
        views = list(map(self._model.views, clips.features[self._design.tokens[0]]))
        count, samples = len(views[0]), self._design.samples if pool.samples else 0
        return [self._proposal(found, count // 2) for found in self._search.run(views, -(-samples // count), seed)]

    def _proposal(self, found: list[Found], middle: int) -> Proposal:
        greedy, votes = next(each for each in found if each.greedy and each.view == middle), Counter[str]()
        best = _text_of(greedy, self._model)
        for each in found:
            if each.whole and words(text := self._model.decode(each.tokens)) and _HALF_A_CHARACTER not in text:
                votes[text] += each.samples + each.greedy
        return Proposal(best, votes or Counter([best]))

    @torch.inference_mode()
    def log_likelihoods(self, clip: Clips, captions: Sequence[str]) -> np.ndarray:
        """A caption's likelihood is its mean over the views, since it may tell of only one of them."""
        encoded, views = self._model.encode(captions), self._model.views(clip.features[self._design.tokens[0]][0])
        lengths = [len(tokens) + 1 for tokens in encoded]
        batch = self._model.with_captions(views, [encoded] * len(views), padded=self._graphs.active)
        (log_probs,) = self._graphs.run(lambda batch: [self._model.log_probs(batch)], batch)
        parts = log_probs.cpu()[batch["real"]].view(len(views), -1).split(lengths, dim=1)
        return (np.array([part.sum(dim=1).logsumexp(dim=0).item() for part in parts]) - np.log(len(views))) / lengths


class Untuned:
    """The model as published, on a clip's middle view. It is stopped after one sentence."""

    categories: Sequence[str] = ()

    def __init__(self, design: Pretrained, extractors: Extractors) -> None:
        model = LanguageModel.of(design, extractors)
        model.freeze(extractors[design.tokens[0]].precision)
        self._feature, self._model = design.tokens[0], model
        self._search = Search(model, _UNTUNED_TOKENS, is_done=lambda tokens: len(sentences(model.decode(tokens))) > 1)

    def propose(self, clips: Clips, pool: Pool, seed: int) -> list[Proposal]:
        middles = [[views[len(views) // 2]] for views in map(self._model.views, clips.features[self._feature])]
        return [self._proposal(found) for (found,) in self._search.run(middles)]

    def _proposal(self, found: Found) -> Proposal:
        text = _text_of(found, self._model)
        text = text[:1].upper() + text[1:] + ("" if _ENDED.search(text) else ".")
        return Proposal(text, Counter([text]), math.exp(found.log_prob / (len(found.tokens) + 1)))


def _text_of(found: Found, model: LanguageModel) -> str:
    """A caption that was cut off loses its last sentence, or else its last clause."""
    text = model.decode(found.tokens).replace(_HALF_A_CHARACTER, "")
    if found.whole:
        return text
    if len(parts := sentences(text)) > 1:
        return text.removesuffix(parts[-1]).strip()
    return str(_LAST_CLAUSE.sub("", text))
