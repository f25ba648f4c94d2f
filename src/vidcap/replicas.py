"""Work on several GPUs: one process for each, which sees only its own GPU and has its share of the cores."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

from vidcap import hardware
from vidcap.data.workers import Worker, WorkerFault
from vidcap.errors import VidcapError

Item = TypeVar("Item")
Result = TypeVar("Result")

REPLICAS = "VIDCAP_REPLICAS"
LEAST_EACH = 32  # clips; with fewer, a replica's start costs more than it saves

_idle: dict[tuple[int, int], Worker] = {}  # by rank and count; they keep their networks loaded


def count() -> int:
    """One for each GPU, unless VIDCAP_REPLICAS says otherwise."""
    if given := os.environ.get(REPLICAS):
        if not given.isdecimal() or int(given) < 1:
            raise VidcapError(f"{REPLICAS} must be a number of processes, not '{given}'.")
        return int(given)
    return len(_gpus()) or 1


def needed(clips: int) -> int:
    return max(1, min(count(), clips // LEAST_EACH))


def divided(
    work: Callable[[list[Item]], Iterator[tuple[int, Result]]], items: Sequence[Item], group: Callable[[Item], Hashable]
) -> Iterator[tuple[int, Result]]:
    """What `work` gives: each item's index with its result, in any order. A group stays in one replica."""
    groups = dict.fromkeys(map(group, items))
    if (replicas := min(needed(len(items)), len(groups))) < 2:
        yield from work(list(items))
        return
    ranks, shares = dict(zip(groups, cycle(range(replicas)))), [list[int]() for _ in range(replicas)]
    for index, item in enumerate(items):
        shares[ranks[group(item)]].append(index)
    for rank, (at, result) in run([partial(work, [items[index] for index in share]) for share in shares]):
        yield shares[rank][at], result


def run(tasks: Sequence[Callable[[], Iterator[Result]]]) -> Iterator[tuple[int, Result]]:
    """Give each task a replica. Yields a rank and an item as they come. If one task fails, all are stopped."""
    keys = [(rank, count()) for rank in range(len(tasks))]
    busy = {rank: _idle.pop(key) if key in _idle else _start(*key) for rank, key in enumerate(keys)}
    try:
        for rank, task in enumerate(tasks):
            busy[rank].pipe.send((_call, task))
        while busy:
            for rank in [rank for rank, replica in busy.items() if replica.pipe.ready(0.002)]:
                kind, value = busy[rank].pipe.receive()
                if kind == "item":
                    yield rank, value
                elif kind == "end" and value:
                    raise value
                elif kind == "end":
                    _idle[keys[rank]] = busy.pop(rank)
    except (EOFError, ConnectionError) as error:
        raise WorkerFault("one of those that share the GPUs died.") from error
    finally:
        for replica in busy.values():
            replica.stop()


def _call(task: Callable[[], Any]) -> Any:
    hardware.tune_process()
    return task()


def _gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if not hardware.has_cuda():
        return []
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [named[at] if named[0] else str(at) for at in range(torch.cuda.device_count())]


def _start(rank: int, replicas: int) -> Worker:
    cores = str(max(1, hardware.cores() // replicas))
    own = {REPLICAS: "1", hardware.CORES: cores, "OMP_NUM_THREADS": cores}
    return Worker(own | ({"CUDA_VISIBLE_DEVICES": gpus[rank % len(gpus)]} if (gpus := _gpus()) else {}))
