"""Replay a training step's kernels as one CUDA graph. There are about a thousand, each shorter than its launch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vidcap import hardware

Batch = dict[str, Tensor]
Step = Callable[[Batch], list[Tensor]]

_WARM_UPS = 3  # libraries allocate their workspaces on first use, which a graph cannot hold


def wanted() -> bool:
    return hardware.device().type == "cuda" and os.environ.get("VIDCAP_CUDA_GRAPHS") != "0"


def rounded_up(length: int) -> int:
    """A length of which there are few, since each shape needs its own graph: at most 3 places or a quarter longer."""
    step = max(4, 2 ** (length.bit_length() - 3))
    return int(-(-length // step) * step)


class Graphs:
    """CUDA graphs of a training step, one for each shape of batch. Holding the step here would make a cycle."""

    def __init__(self) -> None:
        self._graphs: dict[Any, tuple[Batch, torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def run(self, step: Step, batch: Batch) -> list[Tensor]:
        """`step` must change nothing, read no value on the host, and take its course from the batch's shapes alone.

        `batch` is on the host. All graphs share their memory, so the results last only until the next call.
        """
        shapes = tuple(tensor.shape for tensor in batch.values())
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture(step, {name: tensor.cuda() for name, tensor in batch.items()})
        inputs, graph, outputs = self._graphs[shapes]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()
        return outputs

    def _capture(self, step: Step, inputs: Batch) -> tuple[Batch, torch.cuda.CUDAGraph, list[Tensor]]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):
                step(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream):
            outputs = step(inputs)
        return inputs, graph, outputs
