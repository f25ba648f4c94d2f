"""The likeliest caption and the samples of each view of one clip, grown together."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vidcap.models.generators.pretrained.forest import Forest
from vidcap.models.generators.pretrained.network import LanguageModel

_TOP = 40  # a sample's next token is one of this many likeliest


@dataclass(frozen=True)
class Branch:
    view: int
    node: int
    samples: int  # how many have come this way
    greedy: bool  # whether it has always taken the likeliest token


@dataclass(frozen=True)
class Found:
    view: int
    tokens: list[int]
    samples: int
    greedy: bool
    whole: bool  # false if it reached the limit before it ended


@torch.inference_mode()
def search(
    model: LanguageModel,
    views: Sequence[np.ndarray],
    limit: int,
    samples: int = 0,
    temperature: float = 1.0,
    seed: int = 0,
    is_done: Callable[[list[int]], bool] = lambda tokens: False,
) -> list[Found]:
    """Captions of at most `limit` tokens, with `samples` of each view. `is_done` can end one before the model does.

    A branch's samples are spread evenly over the distribution of its next token (systematic sampling), so they
    stand for it better than independent ones would.
    """
    forest, found = Forest(len(views)), []
    live = [Branch(view, view, samples, True) for view in range(len(views))]
    offsets = np.random.default_rng(seed)
    logits, cache = model.start(views)
    logits[:, list(model.stops)] = -torch.inf
    for depth in range(limit + 1):
        scores, options = logits.index_fill_(1, model.unsayable, -torch.inf).topk(min(_TOP, logits.shape[1]))
        cumulative = (scores / temperature).softmax(dim=1).cumsum(dim=1).cpu().numpy()
        growing = []
        for branch, bounds, tokens in zip(live, cumulative, options.tolist(), strict=True):
            points = (np.arange(branch.samples) + offsets.random()) / max(branch.samples, 1) * bounds[-1]
            counts = Counter({0: 0} if branch.greedy else {})
            counts.update(np.searchsorted(bounds, points).tolist())
            for rank, count in counts.items():
                greedy, path = branch.greedy and rank == 0, forest.path(branch.node)
                if (whole := tokens[rank] in model.stops or is_done([*path, tokens[rank]])) or depth == limit:
                    found.append(Found(branch.view, path, count, greedy, whole))
                else:
                    growing.append(Branch(branch.view, forest.child(branch.node, tokens[rank]), count, greedy))
        if not (live := growing):
            break
        logits = model.step(forest, [branch.node for branch in live], cache)
    return found
