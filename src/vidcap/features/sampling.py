"""What a worker decodes for a network: chunks of uint8 frames or segments. Workers import no torch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np

from vidcap.data.video import Clip, Fit, Sampling, read_frames, sample_frames, sample_together

_CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class SampleTask:
    """Each sampling is a lane. The other tasks have only lane 0."""

    clip: Clip
    samplings: tuple[Sampling, ...]


@dataclass(frozen=True)
class EveryFrameTask:
    clip: Clip
    fit: Fit


@dataclass(frozen=True)
class SegmentTask:
    """Consecutive runs of `length` frames, each thinned to `keep`. With no length, `keep` frames span the clip."""

    clip: Clip
    fit: Fit
    keep: int
    length: int | None


def decode(task: SampleTask | EveryFrameTask | SegmentTask) -> Iterator[tuple[int, np.ndarray]]:
    """Chunks, each with its lane, of shape (n, height, width, 3), or (n, keep, height, width, 3) for segments."""
    units: Iterable[tuple[int, np.ndarray]]
    if isinstance(task, SampleTask):
        units = sample_together(task.clip, task.samplings)
    else:
        units = zip(repeat(0), _segments(task) if isinstance(task, SegmentTask) else read_frames(task.clip, task.fit))
    waiting = defaultdict(list)
    for lane, unit in units:
        waiting[lane].append(unit)
        if len(waiting[lane]) * unit.nbytes > _CHUNK_BYTES:
            yield lane, np.stack(waiting.pop(lane))
    for lane, rest in waiting.items():
        yield lane, np.stack(rest)


def _segments(task: SegmentTask) -> Iterator[np.ndarray]:
    if task.length is None:
        yield np.stack(list(sample_frames(task.clip, task.fit, task.keep)))
        return
    frames = read_frames(task.clip, task.fit)
    first = True
    # A last, partial run is dropped, unless it is all that the clip has: then its frames are repeated.
    while (run := list(islice(frames, task.length))) and (first or len(run) == task.length):
        yield np.stack([run[(2 * index + 1) * len(run) // (2 * task.keep)] for index in range(task.keep)])
        first = False
