"""Try the Triton kernels on a small input, against the plain torch ones. They are compiled where they run."""

import os
from functools import cache

import torch
from torch import Tensor

from vidcap.progress import say

from . import spec
from .torch_kernels import TorchKernels

_TOLERANCE = 0.01  # of a result's norm
_SHAPE = (2, 40, 56)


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
            if not (result - expected[name]).norm() <= _TOLERANCE * expected[name].norm():
                raise RuntimeError(f"its {name} differs from the plain one")
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a missing libcuda is an AssertionError, and a missing header a CalledProcessError
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        say(f"Triton's kernels do not work here ({reason}). Going on with plain torch operations, more slowly.")
        return plain, reason
    return fused, None


def _results(kernels: TorchKernels) -> dict[str, Tensor]:
    """The output of each kernel that Triton replaces."""
    noise = 255 * torch.rand(_SHAPE, generator=torch.Generator().manual_seed(0)).to(kernels.device)
    before, after = noise.new_empty(2, *_SHAPE, spec.TERMS)
    kernels.expand(images := kernels.blur(noise, 1.0), before)
    kernels.expand(images.roll((1, 1), (1, 2)), after)
    u, v, median = noise.new_zeros(3, *_SHAPE)
    kernels.refine(before, after, u, v)
    kernels.median(noise, median)
    results = {"filter": before, "flow": torch.stack([u, v]), "median": median}
    patches = torch.tensor([[0, 0, 0, 0], [1, 3, 9, 1]], device=kernels.device)
    for name, second, bins in (("gradient", None, spec.DIRECTIONS), ("flow", images - 128, spec.DIRECTIONS + 1)):
        sums = patches.new_zeros(len(patches), 4 * bins, dtype=torch.int32)
        kernels.describe(noise - 128, second, patches, sums)
        results[f"histogram of {name}"] = sums.float()
    return results
