"""The likeliest caption and the samples of each view of a clip, grown together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from vidcap import hardware
from vidcap.models.cuda_graphs import power_of_two
from vidcap.models.generators.pretrained.forest import Forest
from vidcap.models.generators.pretrained.network import LanguageModel, Views
from vidcap.models.generators.pretrained.stepping import Stepper

_TOP = 40  # a sample's next token is one of this many likeliest
_NODES_AT_ONCE = {"cpu": 8, "cuda": 2048}  # in a step; with fewer, the time goes to reading the weights
_MOST_CLIPS = 128


@dataclass(frozen=True)
class Branch:
    view: int
    node: int
    samples: int  # how many have come this way
    greedy: bool  # whether it has always taken the likeliest token
    log_prob: float = 0.0


@dataclass(frozen=True)
class Found:
    view: int
    tokens: list[int]
    samples: int
    greedy: bool
    whole: bool  # false if it reached the limit before it ended
    log_prob: float = field(default=0.0, compare=False)  # of its tokens and the one that ended it


class Search:
    """Finds captions of at most `limit` tokens. `is_done` can end one before the model does."""

    def __init__(
        self,
        model: LanguageModel,
        limit: int,
        temperature: float = 1.0,
        is_done: Callable[[list[int]], bool] = lambda tokens: False,
    ) -> None:
        self._model, self._limit, self._temperature, self._is_done = model, limit, temperature, is_done
        self._nodes = hardware.BatchSize(_NODES_AT_ONCE[model.device.type])
        self._steppers: dict[int, Stepper] = {}  # the one in use, by its rows

    def run(self, clips: Sequence[Views], samples: int = 0, seed: int = 0) -> list[list[Found]]:
        """For each clip, with `samples` of each view. The clips have equally many views."""
        found: list[list[Found]] = []
        while len(found) < len(clips):
            found += self._nodes.run(partial(self._first_few, clips[len(found) :], samples, seed))
        return found

    @torch.inference_mode()
    def _first_few(self, clips: Sequence[Views], samples: int, seed: int, nodes: int) -> list[list[Found]]:
        widest = len(clips[0]) * (samples + 1)
        rows = min(max(1, nodes // power_of_two(widest)), _MOST_CLIPS)
        if rows not in self._steppers:
            self._steppers = {rows: Stepper(self._model, rows)}
        growths = [_Growth(len(views), samples, seed) for views in clips[:rows]]
        logits = self._steppers[rows].start(clips[:rows])
        logits[..., list(self._model.stops)] = -torch.inf
        for depth in range(self._limit + 1):
            scores, options = logits.index_fill_(2, self._model.unsayable, -torch.inf).topk(min(_TOP, logits.shape[2]))
            cumulative = (scores / self._temperature).softmax(dim=2).cumsum(dim=2).cpu().numpy()
            log_probs = (scores - logits.logsumexp(dim=2, keepdim=True)).cpu().numpy()
            for growth, *tables in zip(growths, options.cpu().numpy(), log_probs, cumulative, strict=True):
                if growth.live:
                    growth.advance(tables, self._ends, last=depth == self._limit)
            if not any(growth.live for growth in growths):
                break
            width = widest if rows > 1 else len(growths[0].live)  # a clip that is always alone needs no padding
            for growth in growths:
                growth.forest.pad(width - len(growth.live))
            logits = self._steppers[rows].step([growth.forest for growth in growths], width)
        return [growth.found for growth in growths]

    def _ends(self, tokens: list[int]) -> bool:
        return tokens[-1] in self._model.stops or self._is_done(tokens)


class _Growth:
    """One clip's captions so far.

    A branch's samples are spread evenly over the distribution of its next token (systematic sampling), so they
    stand for it better than independent ones would.
    """

    def __init__(self, views: int, samples: int, seed: int) -> None:
        self.forest, self._offsets = Forest(views), np.random.default_rng(seed)
        self.live, self.found = [Branch(view, view, samples, True) for view in range(views)], list[Found]()

    def advance(self, tables: Sequence[np.ndarray], ends: Callable[[list[int]], bool], last: bool) -> None:
        """Each live branch has three rows: its likeliest next tokens, their log-probabilities, and their bounds."""
        options, log_probs, bounds = tables
        samples = np.array([branch.samples for branch in self.live])
        owners = np.repeat(np.arange(len(samples)), samples)
        turns = np.arange(len(owners)) - (samples.cumsum() - samples)[owners]
        points = (turns + self._offsets.random(len(samples))[owners]) / samples[owners] * bounds[owners, -1]
        counts = np.zeros((len(samples), bounds.shape[1]), int)
        np.add.at(counts, (owners, (bounds[owners] < points[:, None]).sum(axis=1)), 1)
        taken = counts > 0
        taken[:, 0] |= [branch.greedy for branch in self.live]
        parents, self.live, (rows, ranks) = self.live, [], taken.nonzero()
        for row, rank, token, count in np.stack([rows, ranks, options[rows, ranks], counts[taken]], axis=1).tolist():
            branch = parents[row]
            greedy, path = branch.greedy and rank == 0, self.forest.path(branch.node)
            log_prob = branch.log_prob + float(log_probs[row, rank])
            if (whole := ends([*path, token])) or last:
                self.found.append(Found(branch.view, path, count, greedy, whole, log_prob))
            else:
                self.live.append(Branch(branch.view, self.forest.child(branch.node, token), count, greedy, log_prob))
