"""The two-level spatial pyramid of the paper's gcnn feature."""

import torch
from torch import Tensor
from torch.nn import functional as F

REGIONS = 36
POOLINGS = ("centre_mean", "mean_mean", "max_max")
_WHOLE_FRAME_REGIONS = 10


def frame_side(side: int) -> int:
    """Level 2's side for a network that takes `side` pixels: 512 for 224."""
    return 2 * round(side * 256 / 224)


def regions(frames: Tensor, side: int) -> Tensor:
    """(n, 3, 512, 512) -> (n * 36, 3, 224, 224): level 1's ten crops, centre first, then level 2's 26."""
    half = F.avg_pool2d(frames, 2)
    near, far = half.shape[-1] - side, frames.shape[-1] - side
    level_1 = [(near // 2, near // 2), (0, 0), (0, near), (near, 0), (near, near)]
    level_2 = [(far * y // 4, far * x // 4) for steps in ((0, 2, 4), (1, 3)) for y in steps for x in steps]
    crops = []
    for level, corners in ((half, level_1), (frames, level_2)):
        for top, left in corners:
            crop = level[:, :, top : top + side, left : left + side].permute(0, 2, 3, 1)
            crops += [crop, crop.flip(2)]
    return torch.stack(crops, dim=1).flatten(0, 1).permute(0, 3, 1, 2)  # channels last in memory


def pool(embeddings: Tensor) -> Tensor:
    """(n * 36, size) -> (n, 3, 2 * size): each frame under each of POOLINGS."""
    frames = embeddings.unflatten(0, (-1, REGIONS))
    first, second = frames[:, :_WHOLE_FRAME_REGIONS], frames[:, _WHOLE_FRAME_REGIONS:]
    pairs = [(first[:, 0], second.mean(1)), (first.mean(1), second.mean(1)), (first.amax(1), second.amax(1))]
    return torch.stack([torch.cat(pair, dim=1) for pair in pairs], dim=1)
