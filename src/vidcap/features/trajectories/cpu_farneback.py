"""Farneback's polynomial expansion and flow update.

Each inner loop runs along one row with unsigned or provably positive indices, which is what lets LLVM vectorise it.
"""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from vidcap.features.cpu_jit import LANES, aligned_zeros, helper, kernel, load, rotate, store

from . import spec
from .spec import CURVE_TAPS, POLY_RADIUS, REGULARISER, SLOPE_TAPS, SMOOTH_TAPS, TERMS, WINDOW_RADIUS, WINDOW_TAPS

WINDOW = 2 * WINDOW_RADIUS + 1
PIXEL_LANES = 8  # the vector that holds one pixel's TERMS
SPARE = PIXEL_LANES - TERMS


@helper
def _replicate(row: np.ndarray, radius: int, width: int) -> None:
    for k in range(radius):
        row[k] = row[radius]
        row[radius + width + k] = row[radius + width - 1]


@kernel
def expand(images: np.ndarray, out: np.ndarray) -> None:
    frames, height, width = images.shape
    r = POLY_RADIUS
    smooth, slope, curve = np.empty(width + 2 * r, f32), np.empty(width + 2 * r, f32), np.empty(width + 2 * r, f32)
    for t in range(frames):
        image = images[t]
        for y in range(height):
            for x in range(width):
                centre = image[y, x]
                a, b, c = SMOOTH_TAPS[r] * centre, f32(0), CURVE_TAPS[r] * centre
                for k in range(1, POLY_RADIUS + 1):
                    above, below = image[u64(max(y - k, 0)), x], image[u64(min(y + k, height - 1)), x]
                    a += SMOOTH_TAPS[r + k] * (below + above)
                    b += SLOPE_TAPS[r + k] * (below - above)
                    c += CURVE_TAPS[r + k] * (below + above)
                smooth[x + r], slope[x + r], curve[x + r] = a, b, c
            _replicate(smooth, r, width)
            _replicate(slope, r, width)
            _replicate(curve, r, width)
            row = out[t, y].reshape(-1)
            for x in range(width):
                dx, dy, dxy = f32(0), SMOOTH_TAPS[r] * slope[x + r], f32(0)
                dxx, dyy = CURVE_TAPS[r] * smooth[x + r], SMOOTH_TAPS[r] * curve[x + r]
                for k in range(1, POLY_RADIUS + 1):
                    left, right = u64(x + r - k), u64(x + r + k)
                    dx += SLOPE_TAPS[r + k] * (smooth[right] - smooth[left])
                    dy += SMOOTH_TAPS[r + k] * (slope[right] + slope[left])
                    dxx += CURVE_TAPS[r + k] * (smooth[right] + smooth[left])
                    dyy += SMOOTH_TAPS[r + k] * (curve[right] + curve[left])
                    dxy += SLOPE_TAPS[r + k] * (slope[right] - slope[left])
                at = TERMS * x
                row[u64(at)], row[u64(at + 1)], row[u64(at + 2)] = dx, dy, dxx
                row[u64(at + 3)], row[u64(at + 4)] = dyy, dxy


def refine(before: np.ndarray, after: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    _refine(before, after, u, v, spec.damping(u.shape[2]), spec.damping(u.shape[1]))


@kernel
def _refine(
    before: np.ndarray, after: np.ndarray, u: np.ndarray, v: np.ndarray, damp_x: np.ndarray, damp_y: np.ndarray
) -> None:
    frames, height, width = u.shape
    stride = -(-width // LANES) * LANES
    source = np.empty(width, np.int32)
    weights = np.empty((3, width), f32)
    moved = np.empty(TERMS * width + SPARE, f32)
    equations = aligned_zeros(TERMS * (stride + LANES), f32).reshape(TERMS, stride + LANES)
    ring = aligned_zeros(WINDOW * TERMS * stride, f32).reshape(WINDOW, TERMS, stride)
    total = aligned_zeros(TERMS * stride, f32).reshape(TERMS, stride)
    for t in range(frames):
        # The flow is overwritten WINDOW_RADIUS rows behind the row that is being read.
        for y in range(height + WINDOW_RADIUS):
            if y < height:
                _locate(u[t, y], v[t, y], y, height, source, weights)
                _interpolate(after[t], source, weights, moved)
                _equations(before[t, y].reshape(-1), moved, weights[2], u[t, y], v[t, y], damp_x, damp_y[y], equations)
                for k in range(TERMS):
                    _replicate(equations[k], WINDOW_RADIUS, width)
                    _average_along(equations[k], ring[y % WINDOW, k])
            if y >= WINDOW_RADIUS:
                _average_across(ring, y - WINDOW_RADIUS, height, total)
                _solve(total, u[t, y - WINDOW_RADIUS], v[t, y - WINDOW_RADIUS])


@helper
def _locate(u: np.ndarray, v: np.ndarray, y: int, height: int, source: np.ndarray, weights: np.ndarray) -> None:
    """Where each pixel lands: the index of its top-left neighbour's terms, the two fractions, and 1 if it is inside."""
    width = len(u)
    for x in range(width):
        to_x, to_y = f32(np.int32(x)) + u[x], f32(y) + v[x]
        inside = (to_x >= 0) & (to_x < f32(width - 1)) & (to_y >= 0) & (to_y < f32(height - 1))
        to_x, to_y = to_x if inside else f32(0), to_y if inside else f32(0)
        column, row = np.int32(to_x), np.int32(to_y)
        source[x] = (row * width + column) * TERMS
        weights[0, x], weights[1, x] = to_x - f32(column), to_y - f32(row)
        weights[2, x] = f32(1) if inside else f32(0)


@helper
def _interpolate(terms: np.ndarray, source: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    width = len(source)
    for x in range(width):
        upper, lower, along, across = source[x], source[x] + TERMS * width, weights[0, x], weights[1, x]
        # The right neighbour is loaded into the last lanes, so that no load passes the end of the array.
        left, right = load(terms, upper, PIXEL_LANES), load(terms, upper + TERMS - SPARE, PIXEL_LANES)
        left = left + (load(terms, lower, PIXEL_LANES) - left) * across
        right = right + (load(terms, lower + TERMS - SPARE, PIXEL_LANES) - right) * across
        store(out, TERMS * x, left + (rotate(right, SPARE) - left) * along)


@helper
def _equations(
    own: np.ndarray,
    moved: np.ndarray,
    inside: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    damp_x: np.ndarray,
    damp_y: f32,
    out: np.ndarray,
) -> None:
    """Each pixel's normal equations: the matrix's xx, xy and yy, then the right-hand side's x and y."""
    for x in range(len(u)):
        at, weight, seen = TERMS * x, damp_x[x] * damp_y, inside[x]
        mean = weight * (f32(1) - f32(0.5) * seen)
        xx = mean * (own[u64(at + 2)] + seen * moved[u64(at + 2)])
        yy = mean * (own[u64(at + 3)] + seen * moved[u64(at + 3)])
        xy = f32(0.5) * mean * (own[u64(at + 4)] + seen * moved[u64(at + 4)])
        bx = f32(0.5) * weight * (own[u64(at)] - seen * moved[u64(at)]) + xx * u[x] + xy * v[x]
        by = f32(0.5) * weight * (own[u64(at + 1)] - seen * moved[u64(at + 1)]) + xy * u[x] + yy * v[x]
        to = x + WINDOW_RADIUS
        out[0, to], out[1, to], out[2, to] = xx * xx + xy * xy, (xx + yy) * xy, yy * yy + xy * xy
        out[3, to], out[4, to] = xx * bx + xy * by, xy * bx + yy * by


@helper
def _average_along(padded: np.ndarray, out: np.ndarray) -> None:
    r = WINDOW_RADIUS
    for x in range(0, len(out), LANES):
        total = load(padded, x + r, LANES) * WINDOW_TAPS[r]
        for k in range(1, WINDOW_RADIUS + 1):
            total = total + (load(padded, x + r - k, LANES) + load(padded, x + r + k, LANES)) * WINDOW_TAPS[r + k]
        store(out, x, total)


@helper
def _average_across(ring: np.ndarray, y: int, height: int, out: np.ndarray) -> None:
    r, size = WINDOW_RADIUS, out.size
    for x in range(0, size, LANES):
        total = load(ring, _ring_row(y, height) * size + x, LANES) * WINDOW_TAPS[r]
        for k in range(1, WINDOW_RADIUS + 1):
            above, below = _ring_row(y - k, height) * size + x, _ring_row(y + k, height) * size + x
            total = total + (load(ring, above, LANES) + load(ring, below, LANES)) * WINDOW_TAPS[r + k]
        store(out, x, total)


@helper
def _ring_row(y: int, height: int) -> int:
    return int(np.int64(u64(min(max(y, 0), height - 1)) % u64(WINDOW)))


@helper
def _solve(equations: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    for x in range(len(u)):
        xx, xy, yy, bx, by = equations[0, x], equations[1, x], equations[2, x], equations[3, x], equations[4, x]
        # Only rounding can make the determinant negative.
        inverse = f32(1) / (max(xx * yy - xy * xy, f32(0)) + f32(REGULARISER))
        u[x], v[x] = (yy * bx - xy * by) * inverse, (xx * by - xy * bx) * inverse
