"""What a worker sends to a network: chunks of uint8 frames or segments. Workers import no torch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from vidcap.data.video import Clip

Reader = Callable[[Clip], Iterable[tuple[int, np.ndarray]]]  # it gives a clip's frames or segments, each with its lane

_CHUNK_BYTES = 4 * 2**20


def chunks(reader: Reader, clip: Clip) -> Iterator[tuple[int, np.ndarray]]:
    """What the reader gives, stacked lane by lane."""
    waiting = defaultdict(list)
    for lane, unit in reader(clip):
        waiting[lane].append(unit)
        if len(waiting[lane]) * unit.nbytes > _CHUNK_BYTES:
            yield lane, np.stack(waiting.pop(lane))
    for lane, rest in waiting.items():
        yield lane, np.stack(rest)
