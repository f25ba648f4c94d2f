"""Replay a step's kernels as one CUDA graph. There are thousands, each shorter than its launch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vidcap import hardware
from vidcap.progress import say

Batch = dict[str, Tensor]
Step = Callable[[Batch], list[Tensor]]

_WARM_UPS = 2  # libraries allocate their workspaces on first use, which a graph cannot hold
_TOLERANCE = 0.02  # of a result's norm; sums in bfloat16 may be taken in another order


def wanted() -> bool:
    return hardware.device().type == "cuda" and os.environ.get("VIDCAP_CUDA_GRAPHS") != "0"


def rounded_up(length: int) -> int:
    """A length of which there are few, since each shape needs its own graph: at most 3 places or a quarter longer."""
    step = max(4, 2 ** (length.bit_length() - 3))
    return int(-(-length // step) * step)


def power_of_two(length: int) -> int:
    """The least that is no shorter, for lengths whose padding costs little."""
    return 1 << (length - 1).bit_length()


class Graphs:
    """CUDA graphs of one step, one for each shape of batch. Holding the step here would make a cycle.

    Each graph must first give the plain step's results. If one does not, or without a GPU, the plain step runs.
    """

    def __init__(self) -> None:
        self.active = wanted()
        self.failure: str | None = None
        self._graphs: dict[Any, tuple[Batch, torch.cuda.CUDAGraph, list[Tensor]]] = {}
        if self.active:
            self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def run(self, step: Step, batch: Batch) -> list[Tensor]:
        """`step` must be safe to repeat, read no value on the host, and take its course from the batch's shapes alone.

        `batch` is on the host. All graphs share their memory, so the results last only until the next call.
        """
        shapes = tuple(tensor.shape for tensor in batch.values())
        if self.active and shapes not in self._graphs:
            try:
                self._graphs[shapes] = self._capture(step, hardware.on_device(batch))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.stop()
                self.failure = str(error).splitlines()[0]
                say(f"CUDA graphs do not work here ({self.failure}). Going on without them, more slowly.")
        if not self.active:
            return step(hardware.on_device(batch))
        inputs, graph, outputs = self._graphs[shapes]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()
        return outputs

    def stop(self) -> None:
        """Free the graphs' memory, and run the plain step from now on."""
        self.active, self._graphs = False, {}

    def _capture(self, step: Step, inputs: Batch) -> tuple[Batch, torch.cuda.CUDAGraph, list[Tensor]]:
        """No random numbers are used up, so results do not depend on when a shape first comes."""
        devices, graph = [torch.cuda.current_device()], torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):
                with torch.random.fork_rng(devices):
                    expected = step(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        with torch.random.fork_rng(devices):
            # A server's other threads go on using the GPU meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                outputs = step(inputs)
            graph.replay()
        check_alike(outputs, expected)
        return inputs, graph, outputs


def check_alike(outputs: list[Tensor], expected: list[Tensor]) -> None:
    """Results that are not finite either way are the caller's to report."""
    errors = torch.stack([(ours - plain).norm().float() for ours, plain in zip(outputs, expected, strict=True)])
    norms = torch.stack([plain.norm().float() for plain in expected])
    if norms.isfinite().all() and not (errors <= _TOLERANCE * norms.clamp(min=norms.max() / 1000)).all():
        raise RuntimeError("a replayed step differs from the plain one")
