"""A linear layer that multiplies in 8 or 16 bits."""

from functools import cached_property

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from vidcap.features.cpu_jit import LANES, kernel
from vidcap.features.quantised.products import TILE, Weights, multiply, pack
from vidcap.features.quantised.rounding import BLOCK, quantise, room_for
from vidcap.features.quantised.threads import in_shares

_ROWS_AT_ONCE = 64  # so that they stay in the cache


class QuantisedLinear(nn.Module):
    """It has no gradients. It keeps the float weights, which some networks read directly."""

    def __init__(self, layer: nn.Linear, bits: int) -> None:
        super().__init__()
        self.weight, self.bias, self.bits = layer.weight, layer.bias, bits
        self.in_features, self.out_features = layer.in_features, layer.out_features

    @staticmethod
    def fits(layer: nn.Linear) -> bool:
        return not layer.in_features % BLOCK and not layer.out_features % LANES

    @cached_property
    def _packed(self) -> tuple[Weights, np.ndarray]:
        """At first use, since a backbone's text tower may never run."""
        bias = torch.zeros(self.out_features) if self.bias is None else self.bias.detach()
        return pack(self.weight.detach().contiguous().numpy(), self.bits), bias.numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().reshape(-1, self.in_features).contiguous()
        out = rows.new_empty(len(rows), self.out_features)
        if len(rows):
            _linear(rows.numpy(), *self._packed, out.numpy())
        return out.view(*inputs.shape[:-1], self.out_features)


@in_shares
def _linear(shares: int, rows: np.ndarray, weights: Weights, bias: np.ndarray, out: np.ndarray) -> None:
    bits, words, starts, scales = weights  # a parallel loop takes no tuple of arrays
    for share in prange(shares):
        _share(np.int64(share), shares, rows, Weights(bits, words, starts, scales), bias, out)


@kernel
def _share(share: int, shares: int, rows: np.ndarray, weights: Weights, bias: np.ndarray, out: np.ndarray) -> None:
    """The rows are cut into equal parts. A share is a stretch of all the parts' panels."""
    parts, panels = -(-len(rows) // _ROWS_AT_ONCE), len(weights.words)
    size = -(-len(rows) // (parts * TILE)) * TILE
    first, stop = share * parts * panels // shares, (share + 1) * parts * panels // shares
    words, scales = room_for(size, rows.shape[1], weights.bits)
    for part in range(first // panels, -(-stop // panels)):
        own, before = slice(part * size, (part + 1) * size), part * panels
        quantise(rows[own], weights.bits, np.False_, words, scales)
        multiply(words, scales, weights, bias, max(first - before, 0), min(stop - before, panels), out[own])
