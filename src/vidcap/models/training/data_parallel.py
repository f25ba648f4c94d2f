"""Data-parallel training: each replica takes a share of every batch, and the gradients are added up."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch.distributed
from torch import Tensor

from vidcap import replicas

T = TypeVar("T")


@dataclass(frozen=True)
class Rank:
    """One replica's place among all. The first alone writes files."""

    index: int = 0
    count: int = 1

    def share(self, batch: Sequence[T]) -> Sequence[T]:
        return batch[self.index :: self.count]

    def add_up(self, tensor: Tensor) -> None:
        if self.count > 1:
            torch.distributed.all_reduce(tensor)


def in_parallel(train: Callable[[Rank], Iterator[T]], most: int) -> Iterator[T]:
    """What the first rank yields. Each should yield at every step, which is how it learns that its parent has died."""
    if (count := min(replicas.count(), most)) == 1:
        yield from train(Rank())
        return
    with tempfile.TemporaryDirectory() as folder:
        tasks = [partial(_joined, train, Rank(index, count), Path(folder, "store")) for index in range(count)]
        yield from (item for rank, item in replicas.run(tasks) if rank == 0)


def _joined(train: Callable[[Rank], Iterator[T]], rank: Rank, store: Path) -> Iterator[T]:
    """Through Gloo, which needs no shared memory: a pod has only 64 MB. It listens on the loopback interface alone."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", store.as_uri(), world_size=rank.count, rank=rank.index)
    yield from train(rank)
    torch.distributed.destroy_process_group()
