"""The recent frames that tracks still pass through."""

import math
from itertools import pairwise

import numpy as np

from .backend import Backend
from .spec import STEPS, Array, Level


class Window:
    """The layout of a ring of frames. A batch is always contiguous in it, and frame t lies in slot t % slots."""

    def __init__(self, backend: Backend, levels: list[Level], batch: int) -> None:
        self.backend = backend
        self.levels = levels
        self.batch = batch
        self.slots = batch * (1 + math.ceil((STEPS - 1) / batch))
        self.offsets = np.cumsum([0] + [self.slots * level.height * level.width for level in levels]).tolist()

    def span(self, start: int, count: int) -> slice:
        return slice(start % self.slots, start % self.slots + count)


class Planes:
    """One value for each pixel of the window. The levels share a flat buffer, so that one look-up serves them all."""

    def __init__(self, window: Window) -> None:
        self.flat = window.backend.zeros((window.offsets[-1],))
        self.levels = [
            self.flat[start:stop].reshape(window.slots, *level.shape)
            for level, (start, stop) in zip(window.levels, pairwise(window.offsets), strict=True)
        ]

    def __getitem__(self, slots: slice) -> list[Array]:
        return [level[slots] for level in self.levels]


Flow = tuple[Planes, Planes]  # x and y components; slot t holds the flow from frame t to t + 1
