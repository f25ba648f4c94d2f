"""Run a network over many clips' frames in batches of one fixed size.

A batch is filled across clips and the last is padded. Kernels are chosen by shape, so a fixed shape gives a clip
the same values whichever clips it is batched with, and nothing is tuned or compiled twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vidcap import hardware
from vidcap.errors import ClipError

# Before the network runs. On a CPU it takes turns with the decoders: side by side, its threads wait for each other.
_GATHERED_BYTES = {"cpu": 32 * 2**20, "cuda": 0}


@dataclass(frozen=True)
class Lane:
    """A network, and the size of its batches. With `mean`, a clip gives the mean of its rows, as one row."""

    network: Callable[[Tensor], Tensor]
    size: int
    mean: bool = False


@dataclass
class _Rows:
    """One clip's outputs so far. When only their mean is wanted, memory does not grow with the clip."""

    mean: bool
    rows: list[np.ndarray] = field(default_factory=list)
    sent: int = 0
    received: int = 0

    def add(self, row: np.ndarray) -> None:
        self.received += 1
        if self.mean and self.rows:
            self.rows[0] += row
        else:
            self.rows.append(row.astype(np.float64))

    def result(self) -> np.ndarray:
        return (np.stack(self.rows) / (self.received if self.mean else 1)).astype(np.float32)


class _Batcher:
    def __init__(self, lane: Lane) -> None:
        self._network = lane.network
        self._size = hardware.BatchSize(lane.size)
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
    lanes: Sequence[Lane], clips: Iterable[Iterable[tuple[int, np.ndarray]]]
) -> Iterator[list[np.ndarray] | ClipError]:
    """For each clip, given as chunks of inputs with their lanes, every lane's output rows."""
    batchers = [_Batcher(lane) for lane in lanes]
    unfinished: deque[list[_Rows] | ClipError] = deque()

    def finished() -> Iterator[list[np.ndarray] | ClipError]:
        while unfinished:
            if isinstance(clip := unfinished[0], ClipError):
                yield clip
            elif all(rows.received == rows.sent for rows in clip):
                yield [rows.result() for rows in clip]
            else:
                return
            unfinished.popleft()

    for chunks in clips:
        unfinished.append(owners := [_Rows(lane.mean) for lane in lanes])
        try:
            for lane, chunk in chunks:
                for unit in chunk:
                    batchers[lane].add(owners[lane], unit)
        except ClipError as error:
            unfinished[-1] = error
        yield from finished()
    for batcher in batchers:
        batcher.finish()
    yield from finished()
