"""Attention between all of a picture's patches, with both products in 8 bits."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from vidcap.features.cpu_jit import LANES, helper, kernel, load, store
from vidcap.features.quantised.instructions import filled, larger, largest, total
from vidcap.features.quantised.products import multiply, pack
from vidcap.features.quantised.rounding import BLOCK, quantise, room_for
from vidcap.features.quantised.threads import in_shares

_QUERIES_AT_ONCE = 16  # so that their scores stay in the cache


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor | None:
    """(pictures, heads, patches, size) each, and the query is scaled already. None if they are not whole blocks.

    The means of the keys and the values would waste bits. The softmax ignores the first, and the second is added back.
    """
    if query.shape[2] % BLOCK or query.shape[3] % BLOCK:
        return None
    means = value.mean(dim=2, keepdim=True)
    parts = (query, key - key.mean(dim=2, keepdim=True), (value - means).mT, means)
    out = torch.empty(query.shape)
    _attend(*(each.detach().contiguous().flatten(0, 1).numpy() for each in (*parts, out)))
    return out


@in_shares
def _attend(
    shares: int, query: np.ndarray, key: np.ndarray, value: np.ndarray, means: np.ndarray, out: np.ndarray
) -> None:
    for share in prange(shares):
        _share(np.int64(share), shares, query, key, value, means, out)


@kernel
def _share(
    share: int, shares: int, query: np.ndarray, key: np.ndarray, value: np.ndarray, means: np.ndarray, out: np.ndarray
) -> None:
    (_, patches, size), bits = query.shape, np.int64(8)  # numba would compile anew for a literal
    queries, query_scales = room_for(_QUERIES_AT_ONCE, size, bits)
    weights, weight_scales = room_for(_QUERIES_AT_ONCE, patches, bits)
    scores, zeros = np.empty((_QUERIES_AT_ONCE, patches), np.float32), np.zeros(patches, np.float32)
    for head in range(share, len(query), shares):
        keys, values = pack(key[head], bits), pack(value[head], bits)
        for start in range(0, patches, _QUERIES_AT_ONCE):
            own = slice(start, start + _QUERIES_AT_ONCE)
            quantise(query[head, own], bits, np.False_, queries, query_scales)
            multiply(queries, query_scales, keys, zeros, 0, patches // LANES, scores)
            for row in range(_QUERIES_AT_ONCE):
                sum_of_row = _exponentiate(scores[row])
                quantise(scores[row : row + 1], bits, np.False_, weights[row : row + 1], weight_scales[row : row + 1])
                for block in range(patches // BLOCK):
                    weight_scales[row, block] /= sum_of_row
            multiply(weights, weight_scales, values, means[head, 0], 0, size // LANES, out[head, own])


@helper
def _exponentiate(scores: np.ndarray) -> np.float32:
    """Replace the scores with the softmax's numerators, and return their sum.

    exp(x) is taken as the 32nd power of a series for exp(x / 32), and never falls below exp(-16).
    """
    peaks, sums, f = load(scores, 0, LANES), filled(np.float32(0)), np.float32
    for at in range(LANES, len(scores), LANES):
        peaks = larger(load(scores, at, LANES), peaks)
    shift = largest(peaks) * f(-1 / 32)
    for at in range(0, len(scores), LANES):
        x = larger(filled(f(-0.5)), load(scores, at, LANES) * f(1 / 32) + shift)
        y = (((x * f(1 / 24) + f(1 / 6)) * x + f(1 / 2)) * x + f(1)) * x + f(1)
        for _ in range(5):
            y = y * y
        store(scores, at, y)
        sums = sums + y
    return total(sums)
