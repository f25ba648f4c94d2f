"""Seeding, tracking and pruning, for all levels and a batch of frames at once."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from . import spec
from .spec import SQUARE, STEPS, Array
from .window import Flow, Window


class Tracks(NamedTuple):
    birth: Array  # (n,) first frame, ascending
    level: Array  # (n,)
    x: Array  # (n, STEPS + 1) in level pixels
    y: Array
    pixel: Array  # (n, STEPS) where each step read the flow, as an index of Planes.flat

    def select(self, rows: Array) -> "Tracks":
        return Tracks(*(column[rows] for column in self))


class Tracker:
    """Starts tracks in frames whose next STEPS flows are known.

    Only whether a square is taken depends on earlier frames. So every seed that may start is followed to its end in
    one batch, and a three-operation pass per frame then decides which ones do.
    """

    def __init__(self, window: Window) -> None:
        self.window = window
        self.backend = backend = window.backend
        self.xp = xp = backend.xp
        grids = [(level.height // SQUARE, level.width // SQUARE) for level in window.levels]
        self.firsts = np.cumsum([0] + [rows * columns for rows, columns in grids]).tolist()
        self.squares = self.firsts[-1]
        level = np.repeat(np.arange(len(grids)), np.diff(self.firsts))
        row, column = np.concatenate([np.indices(grid).reshape(2, -1) for grid in grids], 1)
        self.seed_level = backend.array(level)
        self.seed_x, self.seed_y = backend.array(np.stack([column, row]) * SQUARE + SQUARE // 2, xp.float32)
        shapes = np.array([level.shape for level in window.levels])
        self.geometry = backend.array(np.stack([*shapes.T, window.offsets[:-1], self.firsts[:-1]]))
        # Entry 0 absorbs the writes of tracks that hold no square.
        self.open_flat = backend.zeros((1 + window.slots * self.squares,), xp.bool)
        self.open = self.open_flat[1:].reshape(window.slots, self.squares)
        self.false = backend.zeros((), xp.bool)

    def offer(self, slots: slice, level: int, texture: Array) -> None:
        """Open the textured squares of new frames to seeding."""
        frames, height, width = texture.shape
        centre = SQUARE // 2
        scores = texture[:, centre : height - centre : SQUARE, centre : width - centre : SQUARE].reshape(frames, -1)
        highest = self.xp.amax(texture.reshape(frames, -1), 1)[:, None]
        self.open[slots, self.firsts[level] : self.firsts[level + 1]] = scores > spec.QUALITY * highest

    def start(self, first: int, count: int, flow: Flow) -> Tracks:
        """The tracks that start in these frames and stay in the image to their end."""
        xp, slots = self.xp, self.window.span(first, count)
        frame, square = xp.where(self.open[slots])
        own = 1 + (slots.start + frame) * self.squares + square
        seeds, held, survives = self._follow(first + frame, square, flow)
        for a, b in pairwise(xp.searchsorted(frame, self.backend.arange(count + 1)).tolist()):
            self.open_flat[held[:, a:b] * self.open_flat[own[a:b]]] = self.false
        return seeds.select(xp.where(self.open_flat[own] & survives)[0])

    def _follow(self, birth: Array, square: Array, flow: Flow) -> tuple[Tracks, Array, Array]:
        """The seeds' paths, the (STEPS - 1, n) squares that they hold on the way, and which stay inside."""
        xp, cast = self.xp, self.backend.array
        level = self.seed_level[square]
        height, width, offset, first_square = (row[level] for row in self.geometry)
        slot = (birth + self.backend.arange(STEPS)[:, None]) % self.window.slots
        plane = offset + slot * (height * width)
        right, bottom, zero = cast(width - 1, xp.float32), cast(height - 1, xp.float32), 0 * self.seed_x[:1]
        xs, ys, pixels = [self.seed_x[square]], [self.seed_y[square]], []
        for step in range(STEPS):
            column = cast(xp.minimum(xp.maximum(xs[-1].round(), zero), right), xp.int64)
            row = cast(xp.minimum(xp.maximum(ys[-1].round(), zero), bottom), xp.int64)
            pixels.append(plane[step] + row * width + column)
            xs.append(xs[-1] + flow[0].flat.take(pixels[-1]))
            ys.append(ys[-1] + flow[1].flat.take(pixels[-1]))
        x, y = xp.stack(xs), xp.stack(ys)
        alive = (x > 0) & (x < right + 1) & (y > 0) & (y < bottom + 1)
        for step in range(1, STEPS + 1):
            alive[step] &= alive[step - 1]
        column, row = (cast(p[1:STEPS] * alive[1:STEPS], xp.int32) // SQUARE for p in (x, y))
        columns, rows = cast(width // SQUARE, xp.int32), cast(height // SQUARE, xp.int32)
        holds = alive[1:STEPS] & (column < columns) & (row < rows)
        held = (slot[1:] * self.squares + (1 + first_square) + (row * columns + column)) * holds
        return Tracks(birth, level, x.T, y.T, xp.stack(pixels).T), held, alive[STEPS]


def step_lengths(xp: Any, dx: Array, dy: Array) -> Array:
    return xp.sqrt(dx * dx + dy * dy)


def measure(xp: Any, x: Array, y: Array) -> tuple[Array, Array]:
    """From (n, STEPS + 1) full-size points: (n, 5) mean x, y, spread x, y and length, and which tracks to keep."""
    mean_x, mean_y = x.mean(1), y.mean(1)
    spread_x = xp.sqrt(((x - mean_x[:, None]) ** 2).mean(1))
    spread_y = xp.sqrt(((y - mean_y[:, None]) ** 2).mean(1))
    steps = step_lengths(xp, xp.diff(x), xp.diff(y))
    length, longest, spread = steps.sum(1), xp.amax(steps, 1), xp.maximum(spread_x, spread_y)
    jumps = (longest > spec.MAX_STEP) & (longest > spec.MAX_STEP_SHARE * length)
    keep = (spread >= spec.MIN_SPREAD) & (spread <= spec.MAX_SPREAD) & ~jumps
    return xp.stack([mean_x, mean_y, spread_x, spread_y, length], 1), keep
