"""Go on from a parent's network: which of its weights carry over, and which examples an epoch then holds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vidcap.models.training.checkpoint import load_groups
from vidcap.settings.sections import CATEGORY

RATE = 0.5  # of the recipe's own, for networks that stop early
_REHEARSED = 0.5  # old examples for each new one, so that the network does not forget them


def epoch_order(random: np.random.Generator, count: int, new: np.ndarray | None, batch: int) -> np.ndarray:
    """All `count` examples, shuffled. If only some are new: those, and a draw of the rest that fills a batch."""
    if new is None or not len(new):
        return random.permutation(count)
    old = random.permutation(np.setdiff1d(np.arange(count), new))
    rehearsed = max(int(np.ceil(_REHEARSED * len(new))), batch - len(new))
    return random.permutation(np.concatenate([new, old[:rehearsed]]))


@torch.no_grad()
def carry_over(model: Any, file: Path, readers: Mapping[str, Sequence[str]]) -> None:
    """Copy the parameters in `file` to a network of the same design, whose words and categories may differ.

    New words follow the parent's, and start as its average word. `readers` names the weights that have a column for
    each number of some inputs, with those inputs. A new category starts with no effect.
    """
    groups, note = load_groups(file)
    for name, parameter in model.named_parameters():
        if (stored := groups["weights"].get(name)) is None:  # it reads only categories, and the parent knew none
            continue
        if name in readers:
            theirs = {column: at for at, column in enumerate(_columns(readers[name], **note))}
            ours = _columns(readers[name], model.inputs.shapes, model.inputs.categories)
            parameter.copy_(torch.nn.functional.pad(stored, (0, 1))[:, [theirs.get(column, -1) for column in ours]])
        else:
            parameter[: len(stored)], parameter[len(stored) :] = stored, stored.mean(dim=0)


def _columns(inputs: Sequence[str], shapes: Mapping[str, Any], categories: Sequence[str]) -> list[tuple[str, Any]]:
    return [(name, each) for name in inputs for each in (categories if name == CATEGORY else range(shapes[name][1]))]
