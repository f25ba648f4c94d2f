"""Round rows of floats to integers of 8 or 16 bits, in blocks with a scale each.

A block is stored as 16 words of 32 bits. Word i holds its numbers i and i + 16, and in 8 bits also i + 32 and i + 48.
The scales bound the blocks' norms, and so their dot products, which therefore cannot overflow.
"""

import numpy as np

from vidcap.features.cpu_jit import LANES, helper, kernel, load, store
from vidcap.features.quantised.instructions import larger, largest, total, truncate

BLOCK = 4 * LANES  # numbers, in 8 bits
OFFSETS = np.full(4, 128, np.uint8).view(np.int32)[0]
_SHORT_OFFSETS = np.full(2, 2**15, np.uint16).view(np.int32)[0]

# In 8 bits: the largest value, and the largest norm of half a block. Rounding adds at most 2.83 to a norm, and
# the product of the two then stays under 2**15. So does the sum of two products of a weight and an offset input.
_INPUTS, _WEIGHTS = (127, 215), (64, 147)
_SHORT_NORM = 32000
_TINY = np.float32(1e-36)  # for a block of zeros


@helper
def room_for(rows: int, size: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    words = size * bits // 32
    return np.zeros((rows, words), np.int32), np.zeros((rows, words // LANES), np.float32)


@kernel
def quantise(rows: np.ndarray, bits: int, are_weights: np.bool, words: np.ndarray, scales: np.ndarray) -> None:
    """Inputs in 8 bits are unsigned, with an offset. A block with a number that is not finite gets such a scale."""
    flat = scales.reshape(-1)
    for block in range(rows.size * bits // (32 * LANES)):
        if bits == 16:
            flat[block] = _to_shorts(rows, block, words)
        else:
            flat[block] = _to_bytes(rows, block, are_weights, words)


@helper
def _to_shorts(rows: np.ndarray, block: int, words: np.ndarray) -> np.float32:
    a, b = load(rows, 2 * block * LANES, LANES), load(rows, (2 * block + 1) * LANES, LANES)
    scale = np.sqrt(total(a * a + b * b) * np.float32(_SHORT_NORM**-2.0) + _TINY)
    by, middle = np.float32(1) / scale, np.float32(2**15 + 0.5)
    both = truncate(a * by + middle) + truncate(b * by + middle) * np.int32(2**16)
    store(words, block * LANES, both ^ _SHORT_OFFSETS)
    return scale


@helper
def _to_bytes(rows: np.ndarray, block: int, are_weights: np.bool, words: np.ndarray) -> np.float32:
    a, b = load(rows, block * BLOCK, LANES), load(rows, block * BLOCK + LANES, LANES)
    c, d = load(rows, block * BLOCK + 2 * LANES, LANES), load(rows, block * BLOCK + 3 * LANES, LANES)
    peak = largest(larger(larger(a * a, b * b), larger(c * c, d * d)))
    norm = np.maximum(total(a * a + b * b), total(c * c + d * d))
    most, longest = _WEIGHTS if are_weights else _INPUTS
    scale = np.sqrt(np.maximum(peak * np.float32(1 / most**2), norm * np.float32(1 / longest**2)) + _TINY)
    by, middle = np.float32(1) / scale, np.float32(128.5)
    low = truncate(a * by + middle) + truncate(b * by + middle) * np.int32(256)
    high = truncate(c * by + middle) + truncate(d * by + middle) * np.int32(256)
    store(words, block * LANES, (low + high * np.int32(2**16)) ^ (OFFSETS if are_weights else np.int32(0)))
    return scale
