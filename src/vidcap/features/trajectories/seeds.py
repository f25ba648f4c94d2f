"""The tracking kernels as array operations. `xp` is numpy or torch, and `backend.Kernels` describes the arguments."""

from functools import partial
from typing import Any

from .spec import SQUARE, STEPS, Array, Paths


def follow(xp: Any, grid: Array, u: Array, v: Array, slots: int, first_slot: Array, square: Array) -> Paths:
    cast = partial(xp.asarray, device=u.device)
    start_x, start_y, height, width, offset, first_square = (row[square] for row in grid)
    slot = (first_slot + xp.arange(STEPS, device=u.device)[:, None]) % slots
    plane = offset + slot * (height * width)
    right, bottom = cast(width - 1, dtype=xp.float32), cast(height - 1, dtype=xp.float32)
    zero = xp.zeros_like(u[:1])
    xs, ys, pixels = [cast(start_x, dtype=xp.float32)], [cast(start_y, dtype=xp.float32)], []
    for step in range(STEPS):
        column = cast(xp.minimum(xp.maximum(xs[-1].round(), zero), right), dtype=xp.int64)
        row = cast(xp.minimum(xp.maximum(ys[-1].round(), zero), bottom), dtype=xp.int64)
        pixels.append(plane[step] + row * width + column)
        xs.append(xs[-1] + u.take(pixels[-1]))
        ys.append(ys[-1] + v.take(pixels[-1]))
    x, y = xp.stack(xs), xp.stack(ys)
    alive = (x > 0) & (x < right + 1) & (y > 0) & (y < bottom + 1)
    for step in range(1, STEPS + 1):
        alive[step] &= alive[step - 1]
    column, row = (cast(p[1:STEPS] * alive[1:STEPS], dtype=xp.int32) // SQUARE for p in (x, y))
    columns, rows = cast(width // SQUARE, dtype=xp.int32), cast(height // SQUARE, dtype=xp.int32)
    holds = alive[1:STEPS] & (column < columns) & (row < rows)
    held = (slot[1:] * grid.shape[1] + (1 + first_square) + (row * columns + column)) * holds
    return Paths(x, y, xp.stack(pixels), held, alive[STEPS])


def occupy(xp: Any, is_open: Array, own: Array, held: Array, bounds: Array) -> None:
    false = xp.zeros((), dtype=xp.bool, device=own.device)  # a Python value would be sent to the device each time
    for start, *_, stop in bounds.tolist():
        is_open[held[:, start:stop] * is_open[own[start:stop]]] = false
