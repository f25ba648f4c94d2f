"""What differs between devices: the array library and the per-pixel kernels."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .spec import Array


class Kernels(Protocol):
    """Images are contiguous (frames, height, width) float32 on the scale 0..255, unless stated."""

    def grey(self, frames: list[np.ndarray]) -> Array:
        """RGB uint8 frames on the host to rounded grey images on the device."""

    def shrink(self, images: Array, out: Array) -> None:
        """Bilinear resize in 8-bit arithmetic."""

    def blur(self, images: Array, scale: float) -> Array:
        """The anti-aliasing blur for a level of this scale."""

    def resize(self, images: Array, height: int, width: int, gain: float) -> Array:
        """Bilinear resize, times `gain`."""

    def expand(self, images: Array, out: Array) -> None:
        """The quadratic fit around each pixel, into (frames, height, width, TERMS)."""

    def refine(self, before: Array, after: Array, u: Array, v: Array) -> None:
        """One Farneback iteration between two expansions, in place on the flow's x and y components."""

    def median(self, images: Array, out: Array) -> None:
        """5x5 median with a replicated border."""

    def texture(self, images: Array) -> Array:
        """The smaller eigenvalue of the structure tensor."""

    def corners(self, texture: Array) -> Array:
        """(frames, MAX_CORNERS) flat pixel indices, strongest first, padded with -1."""

    def warp(self, before: Array, after: Array, homographies: Array) -> Array:
        """`after` sampled through (frames, 3, 3) float64 homographies, with `before` filling the margin."""

    def describe(self, first: Array, second: Array | None, patches: Array, sums: Array) -> None:
        """Add each patch's rooted histogram, in ROOT_UNITs, to a row of the int32 `sums`.

        The field is the flow (first, second), or the gradient of `first` if `second` is None.
        `patches` is (n, 4) int64: frame, top, left and row of `sums`, sorted by frame and top.
        """


@dataclass(frozen=True)
class Backend:
    xp: Any  # numpy or torch; the algorithm uses only what they spell alike
    device: str
    kernels: Kernels
    batch_pixels: int  # full-size pixels in a batch of frames

    def array(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float32, device=self.device)

    def arange(self, *bounds: int) -> Array:
        return self.xp.arange(*bounds, device=self.device)

    def to_host(self, values: Array) -> np.ndarray:
        return values if self.xp is np else values.cpu().numpy()


def get_backend(device: str) -> Backend:
    """`cpu`, `cuda` or `cuda:N`; `cpu:torch` runs the CUDA form on CPU tensors."""
    if device == "cpu":
        from . import cpu_kernels

        return Backend(np, "cpu", cpu_kernels, 4 * 320 * 240)
    if device != "cpu:torch" and device.partition(":")[0] != "cuda":
        raise ValueError(f"unknown device {device!r}: use cpu, cuda or cuda:N")

    import torch

    from .torch_kernels import TorchKernels

    if device == "cpu:torch":
        return Backend(torch, "cpu", TorchKernels("cpu"), 4 * 320 * 240)
    return Backend(torch, device, TorchKernels(device), 128 * 320 * 240)
