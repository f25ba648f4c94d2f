"""A linear layer that multiplies in 8 bits."""

from functools import cached_property

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from vidcap.features.cpu_jit import LANES, kernel
from vidcap.features.int8.products import BLOCK, INPUTS, TILE, Weights, multiply, pack, quantise, room_for
from vidcap.features.int8.threads import in_shares

_ROWS_AT_ONCE = 64  # so that they stay in the cache


class Int8Linear(nn.Module):
    """It has no gradients. It keeps the float weights, which some networks read directly."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features

    @staticmethod
    def fits(layer: nn.Linear) -> bool:
        return not layer.in_features % BLOCK and not layer.out_features % LANES

    @cached_property
    def _packed(self) -> tuple[Weights, np.ndarray]:
        """At first use, since a backbone's text tower may never run."""
        bias = torch.zeros(self.out_features) if self.bias is None else self.bias.detach()
        return pack(self.weight.detach().contiguous().numpy()), bias.numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.detach().reshape(-1, self.in_features).contiguous()
        out = rows.new_empty(len(rows), self.out_features)
        if len(rows):
            _linear(rows.numpy(), *self._packed, out.numpy())
        return out.view(*inputs.shape[:-1], self.out_features)


@in_shares
def _linear(shares: int, rows: np.ndarray, weights: Weights, bias: np.ndarray, out: np.ndarray) -> None:
    values, starts, scales = weights  # a parallel loop takes no tuple of arrays
    for share in prange(shares):
        _share(np.int64(share), shares, rows, Weights(values, starts, scales), bias, out)


@kernel
def _share(share: int, shares: int, rows: np.ndarray, weights: Weights, bias: np.ndarray, out: np.ndarray) -> None:
    """The rows are cut into equal parts. A share is a stretch of all the parts' panels."""
    parts, panels = -(-len(rows) // _ROWS_AT_ONCE), len(weights.values)
    size = -(-len(rows) // (parts * TILE)) * TILE
    first, stop = share * parts * panels // shares, (share + 1) * parts * panels // shares
    values, scales = room_for(size, rows.shape[1])
    for part in range(first // panels, -(-stop // panels)):
        own, before = slice(part * size, (part + 1) * size), part * panels
        quantise(rows[own], INPUTS, values, scales)
        multiply(values, scales, weights, bias, max(first - before, 0), min(stop - before, panels), out[own])
