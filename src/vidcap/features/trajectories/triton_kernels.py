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
POLY_RADIUS = tl.constexpr(spec.POLY_RADIUS)
WARP_MARGIN = tl.constexpr(spec.WARP_MARGIN)
REGULARISER = tl.constexpr(spec.REGULARISER)
SQUARE = tl.constexpr(spec.SQUARE)
STEPS = tl.constexpr(spec.STEPS)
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
        self._run(kernel, triton.cdiv(count, block), *args, count, BLOCK=block, **constants)

    def _run(self, kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
        with torch.cuda.device_of(args[0]):
            kernel[(programs,)](*args, **constants)

    def filter(self, images: Tensor, taps: np.ndarray, axis: int, mirror: bool = False) -> Tensor:
        out, step = torch.empty_like(images), 1 if axis == -1 else images.shape[-1]
        arguments = images, out, self.constant(taps), images.shape[axis], step
        self._launch(_filter, out.numel(), 512, *arguments, RADIUS=len(taps) // 2, MIRROR=mirror)
        return out

    def shrink(self, images: Tensor, out: Tensor) -> None:
        tables = (self._resampling(images.shape[axis], out.shape[axis]) for axis in (2, 1))
        self._launch(_shrink, out.numel(), 512, images, out, *tables, *images.shape[1:], *out.shape[1:])

    def expand(self, images: Tensor, out: Tensor) -> None:
        _, height, width = images.shape
        columns = images.new_empty(3, *images.shape)
        taps = [self.constant(each) for each in (spec.SMOOTH_TAPS, spec.SLOPE_TAPS, spec.CURVE_TAPS)]
        self._launch(_expand_columns, images.numel(), 256, images, columns, *taps, height, width)
        self._launch(_expand_rows, images.numel(), 256, columns, out, *taps, width)

    def refine(self, before: Tensor, after: Tensor, u: Tensor, v: Tensor) -> None:
        frames, height, width = u.shape
        equations = u.new_empty(spec.TERMS * frames, height, width)
        damping = self.constant(spec.damping(width)), self.constant(spec.damping(height))
        self._launch(_equations, u.numel(), 256, before, after, u, v, *damping, equations, height, width)
        equations = self.filter(self.filter(equations, spec.WINDOW_TAPS, -1), spec.WINDOW_TAPS, -2)
        self._launch(_solve, u.numel(), 512, equations, u, v)

    def median(self, images: Tensor, out: Tensor) -> None:
        self._launch(_median, out.numel(), 256, images, out, *images.shape[1:])

    def texture(self, images: Tensor) -> Tensor:
        out = torch.empty_like(images)
        self._launch(_texture, out.numel(), 256, images, out, *images.shape[1:])
        return out

    def warp(self, before: Tensor, after: Tensor, homographies: Tensor) -> Tensor:
        out = torch.empty_like(before)
        self._launch(_warp, out.numel(), 256, before, after, homographies.contiguous(), out, *before.shape[1:])
        return out

    def follow(self, grid: Tensor, u: Tensor, v: Tensor, slots: int, first_slot: Tensor, square: Tensor) -> spec.Paths:
        count = len(square)
        x, y = u.new_empty(2, spec.STEPS + 1, count)
        pixel, held = square.new_empty(spec.STEPS, count), square.new_empty(spec.STEPS - 1, count, dtype=torch.int32)
        paths = spec.Paths(x, y, pixel, held, square.new_empty(count, dtype=torch.bool))
        if count:
            seeds = first_slot.contiguous(), square.contiguous()
            self._launch(_follow, count, 128, grid, u, v, *seeds, *paths, slots, grid.shape[1])
        return paths

    def occupy(self, is_open: Tensor, own: Tensor, held: Tensor, bounds: Tensor) -> None:
        frames, edges = bounds.shape
        if len(own):
            tile = {"BLOCK": 1024, "LANES": triton.next_power_of_2(len(held)), "num_warps": 16}
            self._run(_occupy, edges - 1, is_open, own, held, bounds, frames, len(own), **tile)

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


@_kernel
def _shrink(images, out, along_x, along_y, source_height, source_width, height, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    x, y = along_x + at % width, along_y + at // width % height
    corner = images + (at // (height * width) * source_height + tl.load(y)) * source_width + tl.load(x)
    near, far = tl.load(x + width), tl.load(x + 2 * width)
    total = tl.full([BLOCK], 2, tl.int32)
    for k in tl.static_range(2):
        left = corner + k * source_width
        row = (tl.load(left).to(tl.int32) * near + tl.load(left + 1).to(tl.int32) * far) >> 4
        total += (row * tl.load(y + (k + 1) * height)) >> 16
    tl.store(out + at, (total >> 2).to(tl.float32), real)


@_kernel
def _expand_columns(images, out, smooth_taps, slope_taps, curve_taps, height, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    y = at // width % height
    smooth = tl.zeros([BLOCK], tl.float32)
    slope, curve = smooth, smooth
    for k in tl.static_range(2 * POLY_RADIUS + 1):
        value = tl.load(images + at + (_border(y + (k - POLY_RADIUS), height, False) - y) * width)
        smooth += tl.load(smooth_taps + k) * value
        slope += tl.load(slope_taps + k) * value
        curve += tl.load(curve_taps + k) * value
    tl.store(out + at, smooth, real)
    tl.store(out + count + at, slope, real)
    tl.store(out + 2 * count + at, curve, real)


@_kernel
def _expand_rows(columns, out, smooth_taps, slope_taps, curve_taps, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    position = at % width
    x = tl.zeros([BLOCK], tl.float32)
    y, xx, yy, xy = x, x, x, x
    for k in tl.static_range(2 * POLY_RADIUS + 1):
        column = columns + (at - position + _border(position + (k - POLY_RADIUS), width, False))
        smooth, slope, curve = tl.load(column), tl.load(column + count), tl.load(column + 2 * count)
        x += tl.load(slope_taps + k) * smooth
        y += tl.load(smooth_taps + k) * slope
        xx += tl.load(curve_taps + k) * smooth
        yy += tl.load(smooth_taps + k) * curve
        xy += tl.load(slope_taps + k) * slope
    terms = out + TERMS * at
    tl.store(terms, x, real)
    tl.store(terms + 1, y, real)
    tl.store(terms + 2, xx, real)
    tl.store(terms + 3, yy, real)
    tl.store(terms + 4, xy, real)


@triton.jit
def _interpolate(corner, width, along, across, inside, CHANNELS: tl.constexpr = TERMS):
    below = corner + CHANNELS * width
    top, bottom = tl.load(corner), tl.load(below)
    top += (tl.load(corner + CHANNELS) - top) * along
    bottom += (tl.load(below + CHANNELS) - bottom) * along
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


@triton.jit
def _round(value):
    """The nearest whole number, ties to even, for 0 to 2**23. A float32 of that size has no room for a fraction."""
    return (value + 8388608.0) - 8388608.0


@triton.jit
def _sobel(image, x, y, height, width):
    left, right = _border(x - 1, width, True), _border(x + 1, width, True)
    above, below = image + _border(y - 1, height, True) * width, image + _border(y + 1, height, True) * width
    falling, rising = tl.load(below + right) - tl.load(above + left), tl.load(above + right) - tl.load(below + left)
    dx = falling + rising + 2 * (tl.load(image + y * width + right) - tl.load(image + y * width + left))
    dy = falling - rising + 2 * (tl.load(below + x) - tl.load(above + x))
    return dx, dy


@_kernel
def _texture(images, out, height, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    x, y = at % width, at // width % height
    image = images + (at - y * width - x)
    xx = tl.zeros([BLOCK], tl.float32)
    xy, yy = xx, xx
    for k in tl.static_range(9):
        column, row = _border(x + (k % 3 - 1), width, True), _border(y + (k // 3 - 1), height, True)
        dx, dy = _sobel(image, column, row, height, width)
        xx += dx * dx
        xy += dx * dy
        yy += dy * dy
    half = 0.5 * (xx - yy)
    tl.store(out + at, 0.5 * (xx + yy) - tl.sqrt_rn(half * half + xy * xy), real)


@triton.jit
def _project(row, x, y):
    return tl.load(row) * x + (tl.load(row + 1) * y + tl.load(row + 2))


@_kernel
def _warp(before, after, homographies, out, height, width, count, BLOCK: tl.constexpr):
    at, real = _items(count, BLOCK)
    x, y, matrix = at % width, at // width % height, homographies + 9 * (at // (height * width))
    depth = _project(matrix + 6, x, y)
    to_x, to_y = (_project(matrix, x, y) / depth).to(tl.float32), (_project(matrix + 3, x, y) / depth).to(tl.float32)
    inside = (to_x > WARP_MARGIN) & (to_x < width - 1 - WARP_MARGIN)
    inside &= (to_y > WARP_MARGIN) & (to_y < height - 1 - WARP_MARGIN)
    to_x, to_y = tl.where(inside, to_x, 0.0), tl.where(inside, to_y, 0.0)
    column, row = to_x.to(tl.int32), to_y.to(tl.int32)
    sample = _interpolate(after + (at + (row - y) * width + column - x), width, to_x - column, to_y - row, inside, 1)
    tl.store(out + at, tl.where(inside, _round(sample), tl.load(before + at)), real)


@_kernel
def _follow(
    grid, u, v, first_slots, seed_squares, xs, ys, pixels, held, inside, slots, squares, count, BLOCK: tl.constexpr
):
    at, real = _items(count, BLOCK)
    slot, entry = tl.load(first_slots + at).to(tl.int32), grid + tl.load(seed_squares + at)
    x, y = tl.load(entry).to(tl.float32), tl.load(entry + squares).to(tl.float32)
    height, width = tl.load(entry + 2 * squares).to(tl.int32), tl.load(entry + 3 * squares).to(tl.int32)
    offset, first_square = tl.load(entry + 4 * squares), tl.load(entry + 5 * squares).to(tl.int32)
    alive = real
    tl.store(xs + at, x, real)
    tl.store(ys + at, y, real)
    for step in range(STEPS):
        column = _round(tl.minimum(tl.maximum(x, 0.0), width - 1.0)).to(tl.int32)
        row = _round(tl.minimum(tl.maximum(y, 0.0), height - 1.0)).to(tl.int32)
        pixel = offset + ((slot * height + row) * width + column)
        x += tl.load(u + pixel)
        y += tl.load(v + pixel)
        alive &= (x > 0) & (x < width) & (y > 0) & (y < height)
        tl.store(pixels + step * count + at, pixel, real)
        tl.store(xs + (step + 1) * count + at, x, real)
        tl.store(ys + (step + 1) * count + at, y, real)
        slot = (slot + 1) % slots
        column, row = tl.where(alive, x, 0.0).to(tl.int32) // SQUARE, tl.where(alive, y, 0.0).to(tl.int32) // SQUARE
        holds = alive & (column < width // SQUARE) & (row < height // SQUARE)
        number = 1 + slot * squares + first_square + row * (width // SQUARE) + column
        tl.store(held + step * count + at, tl.where(holds, number, 0), real & (step < STEPS - 1))
    tl.store(inside + at, alive, real)


@_kernel
def _occupy(is_open, own, held, bounds, frames, count, BLOCK: tl.constexpr, LANES: tl.constexpr):
    """One program walks through a level's frames, because only the threads of one program can wait for each other."""
    step = tl.arange(0, LANES)[:, None]
    frame = 0
    while frame < frames:
        edge = bounds + frame * (tl.num_programs(0) + 1) + tl.program_id(0)
        start, stop = tl.load(edge).to(tl.int32), tl.load(edge + 1).to(tl.int32)
        while start < stop:
            at = start + tl.arange(0, BLOCK)[None, :]
            starts = tl.load(is_open + tl.load(own + at, at < stop, 0), at < stop, 0) != 0
            number = tl.load(held + step * count + at, starts & (step < STEPS - 1), 0)
            tl.store(is_open + number, 0, number > 0)
            start += BLOCK
        tl.debug_barrier()  # the next frame reads what every thread has written
        frame += 1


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
