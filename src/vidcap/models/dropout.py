"""Dropout with a cheaper mask."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or not self.training or not self.p:
            return super().forward(input)
        # On a CPU torch draws once for each element, a tenth of a training step. One 64-bit draw serves four.
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: input.numel()].view(input.shape) >= round(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).div_(1 - self.p)
