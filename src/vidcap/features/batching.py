"""Run a network over many clips' frames in batches of one fixed size.

A batch is filled across clips and the last is padded. Kernels are chosen by shape, so a fixed shape gives a clip
the same values whichever clips it is batched with, and nothing is tuned or compiled twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vidcap import hardware
from vidcap.errors import ClipError

# Before the network runs. On a CPU it takes turns with the decoders: side by side, its threads wait for each other.
_GATHERED_BYTES = {"cpu": 32 * 2**20, "cuda": 0}


@dataclass
class _Rows:
    """One clip's outputs so far. When only their mean is wanted, memory does not grow with the clip."""

    mean: bool
    rows: list[np.ndarray] = field(default_factory=list)
    sent: int = 0
    received: int = 0
    error: ClipError | None = None

    def add(self, row: np.ndarray) -> None:
        self.received += 1
        if self.mean and self.rows:
            self.rows[0] += row
        else:
            self.rows.append(row.astype(np.float64))

    def result(self) -> np.ndarray | ClipError:
        return self.error or (np.stack(self.rows) / (self.received if self.mean else 1)).astype(np.float32)


class _Batcher:
    def __init__(self, network: Callable[[Tensor], Tensor], size: int) -> None:
        self._network = network
        self._size = hardware.BatchSize(size)
        self._waiting: list[tuple[_Rows, np.ndarray]] = []
        self._running: tuple[list[_Rows], Tensor] | None = None

    def add(self, owner: _Rows, unit: np.ndarray) -> None:
        owner.sent += 1
        self._waiting.append((owner, unit))
        if len(self._waiting) * unit.nbytes >= _GATHERED_BYTES[hardware.device().type]:
            while len(self._waiting) >= self._size.size:
                self._size.run(self._launch)

    def finish(self) -> None:
        while self._waiting:
            self._size.run(self._launch)
        self._collect()

    def _launch(self, size: int) -> None:
        device = hardware.device()
        owners, units = zip(*self._waiting[:size], strict=True)
        dtype = torch.from_numpy(units[0][:0]).dtype
        batch = torch.empty((size, *units[0].shape), dtype=dtype, pin_memory=device.type == "cuda")
        np.stack([*units, *[units[-1]] * (size - len(units))], out=batch.numpy())
        self._collect()  # only now, so that a GPU ran the last batch while this one was gathered
        with torch.inference_mode():
            self._running = list(owners), self._network(batch.to(device, non_blocking=True))
        del self._waiting[:size]

    def _collect(self) -> None:
        if self._running:
            owners, outputs = self._running
            for owner, row in zip(owners, outputs.float().cpu().numpy(), strict=False):
                owner.add(row)
            self._running = None


def run_batched(
    network: Callable[[Tensor], Tensor], clips: Iterable[Iterable[np.ndarray]], size: int, mean: bool = False
) -> Iterator[np.ndarray | ClipError]:
    """For each clip, given as chunks of inputs, the network's output rows, or their mean as one row."""
    batcher = _Batcher(network, size)
    unfinished: deque[_Rows] = deque()
    for chunks in clips:
        unfinished.append(clip := _Rows(mean))
        try:
            for chunk in chunks:
                for unit in chunk:
                    batcher.add(clip, unit)
        except ClipError as error:
            clip.error = error
        while unfinished and unfinished[0].received == unfinished[0].sent:
            yield unfinished.popleft().result()
    batcher.finish()
    yield from (clip.result() for clip in unfinished)
