"""Patch histograms from one sweep down the frame, which keeps only the current row of the integral histogram."""

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

from vidcap.features.cpu_jit import LANES, aligned_zeros, helper, kernel, load, store

from .cpu_images import mirror
from .spec import BIN_FLOOR, CELL, DIRECTIONS, MAGNITUDE_UNIT, MAX_MAGNITUDE, OCTANT_SERIES, ROOT_UNIT, STILL


def describe(first: np.ndarray, second: np.ndarray | None, patches: np.ndarray, sums: np.ndarray) -> None:
    _describe(first, first if second is None else second, second is not None, patches, sums)


@kernel
def _describe(first: np.ndarray, second: np.ndarray, is_flow: bool, patches: np.ndarray, sums: np.ndarray) -> None:
    frames, height, width = first.shape
    bins = sums.shape[1] // 4
    dx, dy = np.zeros(width, f32), np.zeros(width, f32)
    votes = np.empty((4, width), i32)
    # A pixel's bins are padded to one vector.
    columns, integral = aligned_zeros(width * LANES, i32), aligned_zeros((width + 1) * LANES, i32)
    bounds = np.searchsorted(patches[:, 0], np.arange(frames + 1))
    # For each patch: the left and right cells' sums down to its top edge, then down to its middle.
    edges = aligned_zeros(np.diff(bounds).max() * 4 * LANES, i32)
    cells = np.empty(4 * bins + LANES, i32)
    for t in range(frames):
        here = patches[bounds[t] : bounds[t + 1]]
        opened = halved = closed = 0
        for y in range(height + 1):
            if (
                _starts_at(here, opened, y)
                or _starts_at(here, halved, y - CELL)
                or _starts_at(here, closed, y - 2 * CELL)
            ):
                running = load(integral, 0, LANES)
                for x in range(width):
                    running = running + load(columns, x * LANES, LANES)
                    store(integral, (x + 1) * LANES, running)
            while _starts_at(here, opened, y):
                left, right = _strips(integral, here[opened, 2])
                store(edges, 4 * opened * LANES, left)
                store(edges, (4 * opened + 1) * LANES, right)
                opened += 1
            while _starts_at(here, halved, y - CELL):
                left, right = _strips(integral, here[halved, 2])
                store(edges, (4 * halved + 2) * LANES, left)
                store(edges, (4 * halved + 3) * LANES, right)
                halved += 1
            while _starts_at(here, closed, y - 2 * CELL):
                for side, bottom in enumerate(_strips(integral, here[closed, 2])):
                    top = load(edges, (4 * closed + side) * LANES, LANES)
                    middle = load(edges, (4 * closed + 2 + side) * LANES, LANES)
                    # Each store overwrites the padding of the one before.
                    store(cells, 2 * side * bins, middle - top)
                    store(cells, (2 * side + 1) * bins, bottom - middle)
                _add_roots(cells, sums[here[closed, 3]])
                closed += 1
            if closed == opened:
                continue
            if is_flow:
                _vote(first[t, y], second[t, y], f32(STILL), votes)
            else:
                row, above, below = first[t, y], first[t, mirror(y - 1, height)], first[t, mirror(y + 1, height)]
                for x in range(width):
                    dy[x] = below[x] - above[x]
                for x in range(width - 2):
                    dx[x + 1] = row[x + 2] - row[x]
                _vote(dx, dy, f32(-1), votes)
            for x in range(width):
                columns[np.uint32(votes[0, x])] += votes[2, x]
                columns[np.uint32(votes[1, x])] += votes[3, x]


@helper
def _starts_at(patches: np.ndarray, index: int, top: int) -> bool:
    return index < len(patches) and patches[u64(index), 1] == top


@helper
def _strips(integral: np.ndarray, left: int) -> tuple[np.ndarray, np.ndarray]:
    middle = load(integral, (left + CELL) * LANES, LANES)
    return middle - load(integral, left * LANES, LANES), load(integral, (left + 2 * CELL) * LANES, LANES) - middle


@helper
def _vote(dx: np.ndarray, dy: np.ndarray, still: f32, votes: np.ndarray) -> None:
    """For each pixel, the indices of its two bins among the columns' sums and the amounts that go to them."""
    for x in range(len(dx)):
        a, b = abs(dx[x]), abs(dy[x])
        ratio = min(a, b) / max(max(a, b), f32(1e-20))
        series = f32(0)
        for k in range(len(OCTANT_SERIES)):
            series = series * (ratio * ratio) + OCTANT_SERIES[k]
        angle = ratio * series  # in bins
        angle = f32(2) - angle if b > a else angle
        angle = f32(4) - angle if dx[x] < 0 else angle
        angle = f32(8) - angle if dy[x] < 0 else angle
        magnitude = np.sqrt(a * a + b * b)
        amount = min(magnitude, f32(MAX_MAGNITUDE)) * f32(MAGNITUDE_UNIT)
        lower = i32(angle)
        upper_amount = i32(amount * (angle - f32(lower)) + f32(0.5))
        moves = magnitude > still
        votes[0, x] = i32(x * LANES) + (i32(lower & (DIRECTIONS - 1)) if moves else i32(DIRECTIONS))
        votes[1, x] = i32(x * LANES) + i32((lower + 1) & (DIRECTIONS - 1))
        votes[2, x] = i32(i32(amount + f32(0.5)) - upper_amount) if moves else i32(MAGNITUDE_UNIT)
        votes[3, x] = upper_amount if moves else i32(0)


@helper
def _add_roots(cells: np.ndarray, out: np.ndarray) -> None:
    floor = f32(BIN_FLOOR * MAGNITUDE_UNIT)
    total = 0
    for k in range(len(out)):
        total += cells[k]
    gain = f32(ROOT_UNIT) * f32(ROOT_UNIT) / (f32(total) + f32(len(out)) * floor)
    for k in range(len(out)):
        out[k] += i32(np.sqrt((f32(cells[k]) + floor) * gain))
