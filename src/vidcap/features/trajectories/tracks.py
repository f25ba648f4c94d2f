"""Seeding, tracking and pruning, for all levels and a batch of frames at once."""

from typing import Any, NamedTuple

import numpy as np

from . import spec
from .spec import SQUARE, Array
from .window import Flow, Window


class Tracks(NamedTuple):
    birth: Array  # (n,) first frame, ascending
    level: Array  # (n,)
    x: Array  # (n, STEPS + 1) in level pixels
    y: Array
    pixel: Array  # (n, STEPS) where each step read the flow, as an index of Planes.flat


class Tracker:
    """Starts tracks in frames whose next STEPS flows are known.

    Only whether a square is taken depends on earlier frames. So every seed that may start is followed to its end in
    one batch, and a pass over the frames then decides which ones do.
    """

    def __init__(self, window: Window) -> None:
        self.window = window
        self.backend = backend = window.backend
        self.xp = xp = backend.xp
        grids = [(level.height // SQUARE, level.width // SQUARE) for level in window.levels]
        self.firsts = np.cumsum([0] + [rows * columns for rows, columns in grids]).tolist()
        squares = self.firsts[-1]
        level = np.repeat(np.arange(len(grids)), np.diff(self.firsts))
        row, column = np.concatenate([np.indices(grid).reshape(2, -1) for grid in grids], 1) * SQUARE + SQUARE // 2
        shapes = np.array([level.shape for level in window.levels])
        geometry = np.stack([*shapes.T, window.offsets[:-1], self.firsts[:-1]])
        self.level = backend.array(level)
        self.grid = backend.array(np.stack([column, row, *geometry[:, level]]))
        # Squares are numbered from 1, slot by slot. Entry 0 absorbs the writes of tracks that hold no square.
        self.open_flat = backend.zeros((1 + window.slots * squares,), xp.bool)
        self.open = self.open_flat[1:].reshape(window.slots, squares)
        self.first_numbers = backend.array(1 + squares * np.arange(window.slots)[:, None] + self.firsts)

    def offer(self, slots: slice, level: int, texture: Array) -> None:
        """Open the textured squares of new frames to seeding."""
        frames, height, width = texture.shape
        centre = SQUARE // 2
        scores = texture[:, centre : height - centre : SQUARE, centre : width - centre : SQUARE].reshape(frames, -1)
        highest = self.xp.amax(texture.reshape(frames, -1), 1)[:, None]
        self.open[slots, self.firsts[level] : self.firsts[level + 1]] = scores > spec.QUALITY * highest

    def start(self, first: int, count: int, flow: Flow) -> Tracks:
        """The tracks that start in these frames and stay in the image to their end."""
        xp, kernels, slots = self.xp, self.backend.kernels, self.window.span(first, count)
        frame, square = xp.where(self.open[slots])
        slot = slots.start + frame
        own = 1 + slot * self.open.shape[1] + square
        paths = kernels.follow(self.grid, flow[0].flat, flow[1].flat, self.window.slots, slot, square)
        kernels.occupy(self.open_flat, own, paths.held, xp.searchsorted(own, self.first_numbers[slots]))
        (rows,) = xp.where(self.open_flat[own] & paths.inside)
        x, y, pixel = (part.T[rows] for part in (paths.x, paths.y, paths.pixel))
        return Tracks(first + frame[rows], self.level[square[rows]], x, y, pixel)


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
