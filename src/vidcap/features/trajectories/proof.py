"""Try the Triton kernels on a small input, against the plain torch ones. They are compiled where they run."""

import os
from functools import cache

import torch
from torch import Tensor

from vidcap.progress import say

from . import spec
from .backend import Backend
from .torch_kernels import TorchKernels
from .tracks import Tracker
from .window import Planes, Window

_TOLERANCE = 0.01  # of a result's norm; integers must be equal
_SHAPE = (2, 40, 56)
_TRACKED_FRAMES = 4


@cache
def best_kernels(device: str) -> tuple[TorchKernels, str | None]:
    """Triton's kernels if they prove themselves. Otherwise the plain ones, and the reason."""
    plain = TorchKernels(device)
    if os.environ.get("VIDCAP_TRITON") == "0":
        return plain, "VIDCAP_TRITON is 0"
    expected = _results(plain)
    try:
        from .triton_kernels import TritonKernels

        for name, result in _results(fused := TritonKernels(device)).items():
            if not _agrees(result, expected[name]):
                raise RuntimeError(f"its {name} differs from the plain one")
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a missing libcuda is an AssertionError, and a missing header a CalledProcessError
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        say(f"Triton's kernels do not work here ({reason}). Going on with plain torch operations, more slowly.")
        return plain, reason
    return fused, None


def _agrees(result: Tensor, expected: Tensor) -> bool:
    if expected.is_floating_point():
        return bool((result - expected).norm() <= _TOLERANCE * expected.norm())
    return torch.equal(result, expected)


def _results(kernels: TorchKernels) -> dict[str, Tensor]:
    """The output of each kernel that Triton replaces."""
    noise = 255 * torch.rand(_SHAPE, generator=torch.Generator().manual_seed(0)).to(kernels.device)
    before, after = noise.new_empty(2, *_SHAPE, spec.TERMS)
    kernels.expand(images := kernels.blur(noise, 1.0), before)
    kernels.expand(images.roll((1, 1), (1, 2)), after)
    u, v, median = noise.new_zeros(3, *_SHAPE)
    kernels.refine(before, after, u, v)
    kernels.median(noise, median)
    results = {"filter": images, "expansion": before, "flow": torch.stack([u, v]), "median": median}
    kernels.shrink(noise.round(), smaller := noise.new_zeros(len(noise), 28, 40))
    homography = torch.eye(3).double() + torch.tensor([[0, 0.02, 2.3], [-0.01, 0, -1.6], [1e-4, -2e-4, 0]])
    warped = kernels.warp(noise, images, torch.stack([homography, homography.inverse()]).to(kernels.device))
    results |= {"pyramid": smaller.int(), "texture": kernels.texture(noise), "warp": warped}
    patches = torch.tensor([[0, 0, 0, 0], [1, 3, 9, 1]], device=kernels.device)
    for name, second, bins in (("gradient", None, spec.DIRECTIONS), ("flow", images - 128, spec.DIRECTIONS + 1)):
        sums = patches.new_zeros(len(patches), 4 * bins, dtype=torch.int32)
        kernels.describe(noise - 128, second, patches, sums)
        results[f"histogram of {name}"] = sums.float()
    return results | {"tracking": _tracks(kernels)}


def _tracks(kernels: TorchKernels) -> Tensor:
    """Tracks in a random flow, as integers. The batch is the last in the ring of frames, so they wrap around it."""
    backend = Backend(torch, str(kernels.device), kernels, _TRACKED_FRAMES)
    window = Window(backend, spec.pyramid(72, 96), _TRACKED_FRAMES)
    flow, tracker, generator = (Planes(window), Planes(window)), Tracker(window), torch.Generator().manual_seed(0)
    for part in flow:
        part.flat.copy_(torch.randint(-8, 9, part.flat.shape, generator=generator) / 4)
    tracker.open.fill_(True)
    tracks = tracker.start(window.slots - window.batch, window.batch, flow)
    return torch.cat([(4 * column).long().flatten() for column in tracks])
