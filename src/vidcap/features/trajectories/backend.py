"""What differs between devices: the array library and the kernels."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from vidcap.hardware import BatchSize

from .spec import Array, Paths

GPU_FRAMES = BatchSize(128)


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

    def follow(self, grid: Array, u: Array, v: Array, slots: int, first_slot: Array, square: Array) -> Paths:
        """Move a seed from each `square` through the flow, starting at its `first_slot` in the ring of `slots` frames.

        `u` and `v` are `Planes.flat`. `grid` is (6, squares) int64: each square's centre x and y, and its level's
        height, width, offset in `u` and first square. A square in a slot has the number 1 + slot * squares + square.
        """

    def occupy(self, is_open: Array, own: Array, held: Array, bounds: Array) -> None:
        """Frame by frame, each seed whose `own` square is still open closes those that it will hold.

        `is_open` is a flag for each square's number. `bounds` is (frames, levels + 1) and delimits the seeds.
        """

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
    batch_frames: int  # at 320x240

    def batch(self, height: int, width: int) -> int:
        """Frames in a batch. It has about the same number of pixels at any size, so memory is about the same too."""
        return min(max(self.batch_frames * 320 * 240 // (height * width), 1), 2 * self.batch_frames)

    def array(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float32, device=self.device)

    def arange(self, *bounds: int) -> Array:
        return self.xp.arange(*bounds, device=self.device)

    def solve(self, matrices: Array, targets: Array) -> Array:
        """For matrices that are known to be regular. torch's `solve` would wait for the device to check that."""
        return np.linalg.solve(matrices, targets) if self.xp is np else self.xp.linalg.solve_ex(matrices, targets)[0]

    def add_counts(self, counts: Array, labels: Array) -> None:
        """Add how often each label occurs. torch's `bincount` would wait for the device to find the greatest."""
        if self.xp is np:
            counts += np.bincount(labels, minlength=len(counts))
        else:
            counts.index_add_(0, labels, self.xp.ones_like(labels))

    def to_host(self, values: Array) -> np.ndarray:
        return values if self.xp is np else values.cpu().numpy()


def get_backend(device: str) -> Backend:
    """`cpu`, `cuda` or `cuda:N`.

    For tests, `cpu:torch` and `cpu:triton` run the CUDA kernels on CPU tensors; the latter needs TRITON_INTERPRET=1.
    """
    if device == "cpu":
        from . import cpu_kernels

        return Backend(np, "cpu", cpu_kernels, batch_frames=4)
    on_gpu = device.partition(":")[0] == "cuda"
    if not on_gpu and device not in ("cpu:torch", "cpu:triton"):
        raise ValueError(f"unknown device {device!r}: use cpu, cuda or cuda:N")

    import torch

    from .proof import best_kernels
    from .torch_kernels import TorchKernels

    if on_gpu:
        return Backend(torch, device, best_kernels(device)[0], GPU_FRAMES.size)
    if device == "cpu:triton":
        from .triton_kernels import TritonKernels

        return Backend(torch, "cpu", TritonKernels("cpu"), batch_frames=4)
    return Backend(torch, "cpu", TorchKernels("cpu"), batch_frames=4)
