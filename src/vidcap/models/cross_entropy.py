"""Cross-entropy that works out its gradient on the way, a few rows at a time.

The logits are a step's largest array. torch's own loss passes over them in float32 some ten times, from main memory.
"""

from typing import Any

import torch
from torch import Tensor

IGNORED = -100  # an answer that does not count, as in torch's own loss
_CPU_ELEMENTS = 2**17  # at a time, which stay in the cache


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, answers: Tensor, weights: Tensor, smoothing: float) -> Tensor:
        words = logits.shape[1]
        rows = len(logits) if logits.is_cuda else max(1, _CPU_ELEMENTS // words)
        gradient, losses = torch.empty_like(logits), []
        for part, right, weight, slope in zip(
            *(x.split(rows) for x in (logits, answers[:, None], weights[:, None], gradient)), strict=True
        ):
            chances = part.log_softmax(dim=1, dtype=weights.dtype)
            losses.append(-chances.gather(1, right))
            if smoothing:
                losses[-1].lerp_(-chances.mean(dim=1, keepdim=True), smoothing)
            chances.exp_().scatter_add_(1, right, torch.full_like(weight, smoothing - 1))
            torch.addcmul(weight * (-smoothing / words), chances, weight, out=chances)
            slope.copy_(chances)
        context.save_for_backward(gradient)
        return (torch.cat(losses)[:, 0] * weights).sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return context.saved_tensors[0].mul_(gradients[0]), None, None, None


def cross_entropy(logits: Tensor, answers: Tensor, weights: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """The mean over (tokens, words) logits of each token's loss, times its weight if it has one."""
    counted = (answers != IGNORED).to(torch.promote_types(logits.dtype, torch.float32))
    shares = (counted if weights is None else counted * weights) / counted.sum()
    loss: Tensor = _CrossEntropy.apply(logits, answers.clamp(min=0), shares, smoothing)
    return loss
