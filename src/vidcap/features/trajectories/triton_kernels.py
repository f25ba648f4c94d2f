# mypy: disable-error-code="no-untyped-def"
# Triton reads the annotations of a kernel's arguments, so those cannot carry Python types.
"""The heavy kernels fused with Triton; the light ones stay torch operations.

Sizes are run-time arguments, so a kernel compiles once for all clips.
"""

import inspect
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from . import spec
from .torch_kernels import TorchKernels

TERMS = tl.constexpr(spec.TERMS)
REGULARISER = tl.constexpr(spec.REGULARISER)
CELL = tl.constexpr(spec.CELL)
DIRECTIONS = tl.constexpr(spec.DIRECTIONS)
STILL = tl.constexpr(spec.STILL)
MAX_MAGNITUDE = tl.constexpr(float(spec.MAX_MAGNITUDE))
MAGNITUDE_UNIT = tl.constexpr(spec.MAGNITUDE_UNIT)
ROOT_UNIT = tl.constexpr(float(spec.ROOT_UNIT))
BIN_FLOOR = tl.constexpr(spec.BIN_FLOOR * spec.MAGNITUDE_UNIT)
SERIES_TERMS = tl.constexpr(len(spec.OCTANT_SERIES))


class TritonKernels(TorchKernels):
    def _launch(self, kernel: Any, count: int, block: int, *args: Any, **constants: Any) -> None:
        """Run over `count` items, `block` to a program."""
        if self.device.type == "cpu":  # the interpreter pays for each program, not for each item
            block = min(256 * block, triton.next_power_of_2(count))
        with torch.cuda.device_of(args[0]):
            kernel[(triton.cdiv(count, block),)](*args, count, BLOCK=block, **constants)

    def filter(self, images: Tensor, taps: np.ndarray, axis: int, mirror: bool = False) -> Tensor:
        out, step = torch.empty_like(images), 1 if axis == -1 else images.shape[-1]
        arguments = images, out, self.constant(taps), images.shape[axis], step
        self._launch(_filter, out.numel(), 512, *arguments, RADIUS=len(taps) // 2, MIRROR=mirror)
        return out

    def refine(self, before: Tensor, after: Tensor, u: Tensor, v: Tensor) -> None:
        frames, height, width = u.shape
        equations = u.new_empty(spec.TERMS * frames, height, width)
        damping = self.constant(spec.damping(width)), self.constant(spec.damping(height))
        self._launch(_equations, u.numel(), 256, before, after, u, v, *damping, equations, height, width)
        equations = self.filter(self.filter(equations, spec.WINDOW_TAPS, -1), spec.WINDOW_TAPS, -2)
        self._launch(_solve, u.numel(), 512, equations, u, v)

    def median(self, images: Tensor, out: Tensor) -> None:
        self._launch(_median, out.numel(), 256, images, out, *images.shape[1:])

    def describe(self, first: Tensor, second: Tensor | None, patches: Tensor, sums: Tensor) -> None:
        frames, height, width = first.shape
        bins = sums.shape[1] // 4
        layout = {"BINS": bins, "LANES": triton.next_power_of_2(bins)}
        columns = sums.new_empty(frames, height + 1, width, bins)
        field = first, first if second is None else second, self.constant(spec.OCTANT_SERIES)
        self._launch(_sum_columns, frames * width, 32, *field, columns, height, width, **layout)
        self._launch(_add_roots, len(patches), 4, columns, patches.contiguous(), sums, height, width, **layout)


def _kernel(function: Any) -> Any:
    """By default Triton compiles again when a size is 1 or a multiple of 16, or a pointer's alignment changes."""
    names = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=names)


@triton.jit
def _items(count, BLOCK: tl.constexpr):
    """This program's indices, with those past the end moved to the last item, and which of them are real."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(at, count - 1), at < count


@triton.jit
def _border(position, size, MIRROR: tl.constexpr):
    if MIRROR:
        position = tl.minimum(tl.abs(position), 2 * size - 2 - position)
    else:
        position = tl.minimum(tl.maximum(position, 0), size - 1)
    return position


@_kernel
def _filter(images, out, taps, size, step, count, BLOCK: tl.constexpr, RADIUS: tl.constexpr, MIRROR: tl.constexpr):
    at, real = _items(count, BLOCK)
    position = at // step % size
    line = images + (at - position * step)
    total = tl.zeros([BLOCK], tl.float32)
    for k in tl.static_range(2 * RADIUS + 1):
        total += tl.load(taps + k) * tl.load(line + _border(position + (k - RADIUS), size, MIRROR) * step)
    tl.store(out + at, total, real)


@triton.jit
def _interpolate(corner, width, along, across, inside):
    below = corner + TERMS * width
    top, bottom = tl.load(corner), tl.load(below)
    top += (tl.load(corner + TERMS) - top) * along
    bottom += (tl.load(below + TERMS) - bottom) * along
    return tl.where(inside, top + (bottom - top) * across, 0.0)


@_kernel
def _equations(before, after, flow_x, flow_y, damp_x, damp_y, out, height, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    x, y = at % width, at // width % height
    u, v = tl.load(flow_x + at), tl.load(flow_y + at)
    to_x, to_y = x + u, y + v
    inside = (to_x >= 0) & (to_x < width - 1) & (to_y >= 0) & (to_y < height - 1)
    to_x, to_y = tl.where(inside, to_x, 0.0), tl.where(inside, to_y, 0.0)
    column, row = to_x.to(tl.int32), to_y.to(tl.int32)
    along, across = to_x - column, to_y - row
    own, corner = before + TERMS * at, after + TERMS * (at + (row - y) * width + column - x)
    weight = tl.load(damp_x + x) * tl.load(damp_y + y)
    mean = tl.where(inside, 0.5 * weight, weight)
    xx = mean * (tl.load(own + 2) + _interpolate(corner + 2, width, along, across, inside))
    yy = mean * (tl.load(own + 3) + _interpolate(corner + 3, width, along, across, inside))
    xy = 0.5 * mean * (tl.load(own + 4) + _interpolate(corner + 4, width, along, across, inside))
    bx = 0.5 * weight * (tl.load(own) - _interpolate(corner, width, along, across, inside)) + xx * u + xy * v
    by = 0.5 * weight * (tl.load(own + 1) - _interpolate(corner + 1, width, along, across, inside)) + xy * u + yy * v
    tl.store(out + at, xx * xx + xy * xy, real)
    tl.store(out + count + at, (xx + yy) * xy, real)
    tl.store(out + 2 * count + at, yy * yy + xy * xy, real)
    tl.store(out + 3 * count + at, xx * bx + xy * by, real)
    tl.store(out + 4 * count + at, xy * bx + yy * by, real)


@_kernel
def _solve(equations, u, v, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    term = equations + at
    xx, xy, yy = tl.load(term), tl.load(term + count), tl.load(term + 2 * count)
    bx, by = tl.load(term + 3 * count), tl.load(term + 4 * count)
    determinant = tl.maximum(xx * yy - xy * xy, 0.0) + REGULARISER
    tl.store(u + at, (yy * bx - xy * by) / determinant, real)
    tl.store(v + at, (xx * by - xy * bx) / determinant, real)


@triton.jit
def _order(a, b):
    return tl.minimum(a, b), tl.maximum(a, b)


@triton.jit
def _sort(a, b, c, d, e):
    a, b = _order(a, b)
    d, e = _order(d, e)
    c, e = _order(c, e)
    c, d = _order(c, d)
    a, d = _order(a, d)
    a, c = _order(a, c)
    b, e = _order(b, e)
    b, d = _order(b, d)
    b, c = _order(b, c)
    return a, b, c, d, e


@triton.jit
def _sorted_column(image, x, y, height, width):
    top = image + _border(x, width, False)
    return _sort(
        tl.load(top + _border(y - 2, height, False) * width),
        tl.load(top + _border(y - 1, height, False) * width),
        tl.load(top + y * width),
        tl.load(top + _border(y + 1, height, False) * width),
        tl.load(top + _border(y + 2, height, False) * width),
    )


@_kernel
def _median(images, out, height, width, count, BLOCK: tl.constexpr):
    # The same network as the CPU form's.
    at, real = _items(count, BLOCK)
    x, y = at % width, at // width % height
    image = images + (at - y * width - x)
    a0, b0, c0, d0, e0 = _sorted_column(image, x - 2, y, height, width)
    a1, b1, c1, d1, e1 = _sorted_column(image, x - 1, y, height, width)
    a2, b2, c2, d2, e2 = _sorted_column(image, x, y, height, width)
    a3, b3, c3, d3, e3 = _sorted_column(image, x + 1, y, height, width)
    a4, b4, c4, d4, e4 = _sorted_column(image, x + 2, y, height, width)
    a0, a1, a2, a3, a4 = _sort(a0, a1, a2, a3, a4)
    b0, b1, b2, b3, b4 = _sort(b0, b1, b2, b3, b4)
    c0, c1, c2, c3, c4 = _sort(c0, c1, c2, c3, c4)
    d0, d1, d2, d3, d4 = _sort(d0, d1, d2, d3, d4)
    e0, e1, e2, e3, e4 = _sort(e0, e1, e2, e3, e4)
    low = tl.maximum(tl.maximum(a3, b2), tl.maximum(c1, d0))
    high = tl.minimum(tl.minimum(b4, c3), tl.minimum(d2, e1))
    a4, b3, middle, d1, e0 = _sort(a4, b3, c2, d1, e0)
    low, middle = _order(low, middle)
    tl.store(out + at, tl.maximum(low, tl.minimum(middle, high)), real)


@_kernel
def _sum_columns(
    first, second, series, columns, height, width, count, BLOCK: tl.constexpr, BINS: tl.constexpr, LANES: tl.constexpr
):
    """Walk down each column of each frame, writing the histogram of the pixels above every row."""
    at, real = _items(count, BLOCK)
    frame, x = (at // width)[:, None], (at % width)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    wanted = real[:, None] & (lane < BINS)
    image, target = frame * height * width, columns + (frame * (height + 1) * width + x) * BINS + lane
    total = tl.zeros([BLOCK, LANES], tl.int32)
    tl.store(target, total, wanted)
    y = 0
    while y < height:
        row = image + y * width
        if BINS > DIRECTIONS:
            dx, dy = tl.load(first + row + x), tl.load(second + row + x)
        else:
            left, right = _border(x - 1, width, True), _border(x + 1, width, True)
            above, below = _border(y - 1, height, True) * width, _border(y + 1, height, True) * width
            dx = tl.load(first + row + right) - tl.load(first + row + left)
            dy = tl.load(first + image + below + x) - tl.load(first + image + above + x)
        a, b = tl.abs(dx), tl.abs(dy)
        ratio = tl.minimum(a, b) / tl.maximum(tl.maximum(a, b), 1e-20)
        angle = tl.zeros([BLOCK, 1], tl.float32)
        for k in tl.static_range(SERIES_TERMS):
            angle = angle * (ratio * ratio) + tl.load(series + k)
        angle *= ratio
        angle = tl.where(b > a, 2 - angle, angle)
        angle = tl.where(dx < 0, 4 - angle, angle)
        angle = tl.where(dy < 0, 8 - angle, angle)
        magnitude = tl.sqrt(a * a + b * b)
        amount = tl.minimum(magnitude, MAX_MAGNITUDE) * MAGNITUDE_UNIT
        lower = angle.to(tl.int32)
        upper_amount = (amount * (angle - lower) + 0.5).to(tl.int32)
        votes = tl.where(lane == (lower + 1) % DIRECTIONS, upper_amount, 0)
        votes = tl.where(lane == lower % DIRECTIONS, (amount + 0.5).to(tl.int32) - upper_amount, votes)
        if BINS > DIRECTIONS:
            votes = tl.where(magnitude > STILL, votes, (lane == DIRECTIONS).to(tl.int32) * MAGNITUDE_UNIT)
        total += votes
        y += 1
        tl.store(target + y * width * BINS, total, wanted)


@_kernel
def _add_roots(
    columns, patches, sums, height, width, count, BLOCK: tl.constexpr, BINS: tl.constexpr, LANES: tl.constexpr
):
    at, real = _items(count, BLOCK)
    patch = patches + 4 * at[:, None]
    frame, top, left, row = tl.load(patch), tl.load(patch + 1), tl.load(patch + 2), tl.load(patch + 3)
    slot = tl.arange(0, 4 * LANES)[None, :]
    cell, lane = slot // LANES, slot % LANES
    wanted = real[:, None] & (lane < BINS)
    upper = columns + ((frame * (height + 1) + top + cell % 2 * CELL) * width + left + cell // 2 * CELL) * BINS + lane
    lower = upper + CELL * width * BINS
    total = tl.zeros([BLOCK, 4 * LANES], tl.int32)
    for x in tl.static_range(CELL):
        total += tl.load(lower + x * BINS, wanted, 0) - tl.load(upper + x * BINS, wanted, 0)
    cells = tl.where(lane < BINS, total.to(tl.float32) + BIN_FLOOR, 0.0)
    roots = tl.sqrt(cells / tl.sum(cells, 1)[:, None]) * ROOT_UNIT
    tl.atomic_add(sums + (4 * row + cell) * BINS + lane, roots.to(tl.int32), wanted, sem="relaxed")
