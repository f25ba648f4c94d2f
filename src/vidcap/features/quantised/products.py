"""Matrix products of rounded rows.

In 8 bits, the products of each half of a block are added up in 16 bits, which takes half the instructions of 32.
"""

from typing import Any, NamedTuple

import numpy as np

from vidcap.features.cpu_jit import LANES, aligned_zeros, helper, kernel, load, store
from vidcap.features.quantised.instructions import add_byte_products, add_short_products, filled, to_floats
from vidcap.features.quantised.rounding import OFFSETS, quantise, room_for

TILE = 4  # rows that are multiplied together; the inputs must have room for whole tiles
_ONES = np.ones(2, np.int16).view(np.int32)[0]


class Weights(NamedTuple):
    """In panels of LANES columns of the result."""

    bits: int
    words: np.ndarray  # (panels, blocks * LANES, LANES)
    starts: np.ndarray  # (panels, blocks, LANES): where the sums start, so that the inputs' offset cancels
    scales: np.ndarray  # (panels, blocks, LANES)


@kernel
def pack(matrix: np.ndarray, bits: int) -> Weights:
    """(outputs, inputs), in whole panels and whole blocks."""
    words, scales = room_for(LANES, matrix.shape[1], bits)
    panels, blocks = len(matrix) // LANES, scales.shape[1]
    weights = Weights(
        bits,
        aligned_zeros(panels * words.size, np.int32).reshape(panels, -1, LANES),
        aligned_zeros(panels * scales.size, np.int32).reshape(panels, -1, LANES),
        aligned_zeros(panels * scales.size, np.float32).reshape(panels, -1, LANES),
    )
    for panel in range(panels):
        quantise(matrix[panel * LANES : (panel + 1) * LANES], bits, np.True_, words, scales)
        for column in range(LANES):
            for at in range(words.shape[1]):
                weights.words[panel, at, column] = words[column, at]
            for block in range(blocks):
                weights.scales[panel, block, column] = scales[column, block]
    if bits == 8:
        _cancel_offsets(weights)
    return weights


@helper
def _cancel_offsets(weights: Weights) -> None:
    for place in range(0, weights.starts.size, LANES):
        sums = filled(np.int32(0))
        for step in range(LANES):
            sums = add_byte_products(sums, OFFSETS, load(weights.words, (place + step) * LANES, LANES))
        store(weights.starts, place, sums)
    halves = weights.starts.reshape(-1).view(np.int16)
    for at in range(len(halves)):
        halves[at] = -halves[at]


@kernel
def multiply(
    words: np.ndarray, scales: np.ndarray, weights: Weights, bias: np.ndarray, first: int, stop: int, out: np.ndarray
) -> None:
    """Write these panels of the product. A row's result does not depend on the other rows."""
    for panel in range(first, stop):
        for row in range(0, len(out), TILE):
            if weights.bits == 8:  # each gets its own compiled loop
                _tile(8, words, scales, weights, bias, panel, row, out)
            else:
                _tile(16, words, scales, weights, bias, panel, row, out)


@helper
def _tile(
    bits: int,
    words: np.ndarray,
    scales: np.ndarray,
    weights: Weights,
    bias: np.ndarray,
    panel: int,
    row: int,
    out: np.ndarray,
) -> None:
    blocks, width, last = scales.shape[1], out.shape[1], len(out) - 1
    y0 = y1 = y2 = y3 = load(bias, panel * LANES, LANES)
    for block in range(blocks):
        place = (panel * blocks + block) * LANES
        s0 = s1 = s2 = s3 = load(weights.starts, place, LANES) if bits == 8 else filled(np.int32(0))
        for step in range(LANES):
            own, at = load(weights.words, (place + step) * LANES, LANES), np.uint64(block * LANES + step)
            s0 = _add_products(bits, s0, words[row, at], own)
            s1 = _add_products(bits, s1, words[row + 1, at], own)
            s2 = _add_products(bits, s2, words[row + 2, at], own)
            s3 = _add_products(bits, s3, words[row + 3, at], own)
        scale = load(weights.scales, place, LANES)
        y0 = y0 + _total(bits, s0) * scale * scales[row, block]
        y1 = y1 + _total(bits, s1) * scale * scales[row + 1, block]
        y2 = y2 + _total(bits, s2) * scale * scales[row + 2, block]
        y3 = y3 + _total(bits, s3) * scale * scales[row + 3, block]
    # Backwards, so that the last row overwrites any that the tile has to spare.
    store(out, min(row + 3, last) * width + panel * LANES, y3)
    store(out, min(row + 2, last) * width + panel * LANES, y2)
    store(out, min(row + 1, last) * width + panel * LANES, y1)
    store(out, row * width + panel * LANES, y0)


@helper
def _add_products(bits: int, sums: Any, word: np.int32, words: Any) -> Any:
    return add_byte_products(sums, word, words) if bits == 8 else add_short_products(sums, word, words)


@helper
def _total(bits: int, sums: Any) -> Any:
    return to_floats(add_short_products(filled(np.int32(0)), _ONES, sums) if bits == 8 else sums)
