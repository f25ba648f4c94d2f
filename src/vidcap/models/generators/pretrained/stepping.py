"""Run the language model step by step over growing forests, with a row for each clip.

Kernels are chosen by shape, and round differently. So the number of rows is fixed, and no shape depends on the clips
that come together.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import DynamicCache

from vidcap import hardware
from vidcap.models.cuda_graphs import Batch, Graphs, power_of_two
from vidcap.models.generators.pretrained.forest import Forest
from vidcap.models.generators.pretrained.network import LanguageModel, Views

_LEAST_ROOM = 256  # tokens


class Stepper:
    def __init__(self, model: LanguageModel, rows: int) -> None:
        self._model, self._rows, self._cache, self._graphs = model, rows, _Cache(rows), Graphs()

    def start(self, clips: Sequence[Views]) -> Tensor:
        """(clips, views, words): the logits that follow each prompt. There may be fewer clips than rows."""
        together = self._rows if self._model.device.type == "cuda" else 1  # a CPU gains nothing from more
        length, logits = len(clips[0]) * len(self._model.prompt.ids), []
        self._cache.make_room(length, keep=False)
        for at in range(0, len(clips), together):
            part = clips[at : at + together]
            batch = _filled(self._model.with_prompts(part, [Forest(len(views)) for views in part]), together)
            self._cache.aim(slice(at, at + together), torch.arange(length, device=self._model.device), length)
            logits.append(self._model.logits(hardware.on_device(batch), self._cache))
        return torch.cat(logits)[: len(clips)].float()

    def step(self, forests: Sequence[Forest], count: int) -> Tensor:
        """(clips, count, words): the logits that follow the newest nodes. All the others have been read."""
        batch = _filled(self._model.with_nodes(forests, len(forests[0]) - count), self._rows)
        length = batch["visible"].shape[2]
        room = self._cache.make_room(length, keep=True)
        if self._graphs.active:
            batch["visible"] = F.pad(batch["visible"], (0, room - length))
        (logits,) = self._graphs.run(self._step, batch | {"places": torch.arange(length - count, length)})
        return logits[: len(forests)].to(torch.float32, copy=True)

    def _step(self, batch: Batch) -> list[Tensor]:
        self._cache.aim(slice(None), batch["places"], batch["visible"].shape[2])
        return [self._model.logits(batch, self._cache)]


def _filled(batch: Batch, rows: int) -> Batch:
    """With its last row repeated."""
    return {name: each[torch.arange(rows).clamp(max=len(each) - 1)] for name, each in batch.items()}


class _Cache(DynamicCache):
    """Keys and values at given places of tensors that never move, so that a step can be repeated and replayed."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._all_rows, self._room = rows, 0
        self._stores: dict[int, dict[tuple[int, int], Tensor]] = {0: {}}  # by room, and then by layer and part

    def make_room(self, length: int, keep: bool) -> int:
        """Move to the store for this many tokens, and return how many it can hold."""
        old, self._room = self._room, power_of_two(max(length, _LEAST_ROOM))
        if keep and old != self._room:
            for key, tensor in self._stores[old].items():
                self._stored(key, tensor)[:, :, :old] = tensor
        return self._room

    def aim(self, rows: slice, places: Tensor, length: int) -> None:
        """The next pass writes to these places of these rows, and reads their first `length`."""
        self._rows, self._places, self._length = rows, places, length

    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        return tuple(
            self._stored((layer_idx, part), new)[self._rows].index_copy_(2, self._places, new)[:, :, : self._length]
            for part, new in enumerate((key_states, value_states))
        )

    def _stored(self, key: tuple[int, int], like: Tensor) -> Tensor:
        store = self._stores.setdefault(self._room, {})
        if key not in store:
            store[key] = like.new_zeros(self._all_rows, like.shape[1], self._room, like.shape[3])
        return store[key]
