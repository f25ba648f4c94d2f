"""What a worker decodes for a network: chunks of uint8 frames or segments. Workers import no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from vidcap.data.video import Clip, Fit, read_frames, sample_frames

_CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class FrameTask:
    """`count` frames, or `fps` a second, or with neither every frame."""

    clip: Clip
    fit: Fit
    count: int | None = None
    fps: float | None = None


@dataclass(frozen=True)
class SegmentTask:
    """Consecutive runs of `length` frames, each thinned to `keep`. With no length, `keep` frames span the clip."""

    clip: Clip
    fit: Fit
    keep: int
    length: int | None


def decode(task: FrameTask | SegmentTask) -> Iterator[np.ndarray]:
    """Chunks of shape (n, height, width, 3), or (n, keep, height, width, 3) for segments."""
    if isinstance(task, SegmentTask):
        units = _segments(task)
    elif task.count or task.fps:
        units = sample_frames(task.clip, task.fit, task.count, task.fps or 1.0)
    else:
        units = read_frames(task.clip, task.fit)
    for first in units:
        yield np.stack([first, *islice(units, _CHUNK_BYTES // first.nbytes)])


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
