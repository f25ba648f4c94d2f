"""Matrix products in 8 bits.

Each block of 64 numbers of a row has its own scale. A block is stored as 16 integers of four bytes, which are its
numbers i, i + 16, i + 32 and i + 48. The products of each half of a block are added up in 16 bits, which takes half the
instructions of 32. They cannot overflow: the scales bound each half's norm, and so its dot products.
"""

from typing import NamedTuple

import numpy as np

from vidcap.features.cpu_jit import LANES, aligned_zeros, helper, kernel, load, store
from vidcap.features.int8.instructions import add_products, filled, larger, largest, total, truncate, widen

BLOCK, TILE = 4 * LANES, 4  # a tile is this many rows by LANES columns
# The largest value and the largest norm of half a block. Rounding adds at most 2.83 to a norm, and the product of the
# two then stays under 2**15. So does the sum of two products of a weight and an input with its offset of 128.
INPUTS, _WEIGHTS = (127, 215), (64, 147)
_OFFSETS = np.full(4, 128, np.uint8).view(np.int32)[0]


class Weights(NamedTuple):
    """In panels of LANES columns of the result."""

    values: np.ndarray  # (panels, inputs / 4, LANES)
    starts: np.ndarray  # (panels, blocks, LANES): where the sums start, so that the inputs' offset cancels
    scales: np.ndarray  # (panels, blocks, LANES)


@kernel
def pack(matrix: np.ndarray) -> Weights:
    """(outputs, inputs), in whole panels and whole blocks."""
    panels, blocks = len(matrix) // LANES, matrix.shape[1] // BLOCK
    size = panels * blocks * LANES
    weights = Weights(
        aligned_zeros(size * LANES, np.int32).reshape(panels, -1, LANES),
        aligned_zeros(size, np.int32).reshape(panels, -1, LANES),
        aligned_zeros(size, np.float32).reshape(panels, -1, LANES),
    )
    values, scales = room_for(LANES, matrix.shape[1])
    for panel in range(len(weights.values)):
        quantise(matrix[panel * LANES : (panel + 1) * LANES], _WEIGHTS, values, scales)
        for column in range(LANES):
            for at in range(values.shape[1]):
                weights.values[panel, at, column] = values[column, at] ^ _OFFSETS
            for block in range(scales.shape[1]):
                weights.scales[panel, block, column] = scales[column, block]
        for block in range(scales.shape[1]):
            sums = filled(np.int32(0))
            for at in range(LANES):
                own = load(weights.values[panel], (block * LANES + at) * LANES, LANES)
                sums = add_products(sums, _OFFSETS, own)
            store(weights.starts[panel], block * LANES, sums)
        halves = weights.starts[panel].view(np.int16)
        for block in range(len(halves)):
            for at in range(2 * LANES):
                halves[block, at] = -halves[block, at]
    return weights


@helper
def room_for(rows: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For the quantised values and the scales of whole tiles of rows."""
    rows += -rows % TILE
    return np.zeros((rows, size // 4), np.int32), np.zeros((rows, size // BLOCK), np.float32)


@kernel
def quantise(rows: np.ndarray, limits: tuple[int, int], values: np.ndarray, scales: np.ndarray) -> None:
    """The values have an offset of 128. A block with a number that is not finite gets such a scale."""
    by_peak, by_norm, middle = np.float32(limits[0] ** -2.0), np.float32(limits[1] ** -2.0), np.float32(128.5)
    flat = scales.reshape(-1)
    for block in range(rows.size // BLOCK):
        at = block * BLOCK
        a, b = load(rows, at, LANES), load(rows, at + LANES, LANES)
        c, d = load(rows, at + 2 * LANES, LANES), load(rows, at + 3 * LANES, LANES)
        peak = largest(larger(larger(a * a, b * b), larger(c * c, d * d)))
        norm = np.maximum(total(a * a + b * b), total(c * c + d * d))
        flat[block] = scale = np.sqrt(np.maximum(peak * by_peak, norm * by_norm) + np.float32(1e-36))
        by = np.float32(1) / scale
        high = truncate(c * by + middle) + truncate(d * by + middle) * np.int32(256)
        low = truncate(a * by + middle) + truncate(b * by + middle) * np.int32(256)
        store(values, block * LANES, low + high * np.int32(65536))


@kernel
def multiply(
    values: np.ndarray, scales: np.ndarray, weights: Weights, bias: np.ndarray, first: int, stop: int, out: np.ndarray
) -> None:
    """Write these panels of the product. A row's result does not depend on the other rows."""
    blocks, width, last = scales.shape[1], out.shape[1], len(out) - 1
    for panel in range(first, stop):
        for row in range(0, len(out), TILE):
            y0 = y1 = y2 = y3 = load(bias, panel * LANES, LANES)
            for block in range(blocks):
                place = (panel * blocks + block) * LANES
                s0 = s1 = s2 = s3 = load(weights.starts, place, LANES)
                for step in range(LANES):
                    own, at = load(weights.values, (place + step) * LANES, LANES), np.uint64(block * LANES + step)
                    s0 = add_products(s0, values[row, at], own)
                    s1 = add_products(s1, values[row + 1, at], own)
                    s2 = add_products(s2, values[row + 2, at], own)
                    s3 = add_products(s3, values[row + 3, at], own)
                scale = load(weights.scales, place, LANES)
                y0 = y0 + widen(s0) * scale * scales[row, block]
                y1 = y1 + widen(s1) * scale * scales[row + 1, block]
                y2 = y2 + widen(s2) * scale * scales[row + 2, block]
                y3 = y3 + widen(s3) * scale * scales[row + 3, block]
            # Backwards, so that the last row overwrites any that the tile has to spare.
            store(out, min(row + 3, last) * width + panel * LANES, y3)
            store(out, min(row + 2, last) * width + panel * LANES, y2)
            store(out, min(row + 1, last) * width + panel * LANES, y1)
            store(out, row * width + panel * LANES, y0)
