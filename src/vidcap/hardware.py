"""Which device and number type to compute with, and how to fit in its memory."""

import ctypes
import gc
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vidcap.errors import VidcapError
from vidcap.progress import say

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def cores() -> int:
    """The cores that this process may use. A pod sees all of its node's, so its quota counts too."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = Path("/sys/fs/cgroup/cpu.max")
    if quota.is_file():
        allowed, period = quota.read_text().split()
        if allowed != "max":
            count = min(count, max(1, round(int(allowed) / int(period))))
    return count


@cache
def tune_process() -> None:
    """Tune memory management. Only vidcap's own processes call this, so a program that imports it is unaffected.

    The collector would take a third of the time to import torch, MLflow or DVC. And glibc would hand freed
    tensors back to the system, which then spends a seventh of a network's pass on page faults.
    """
    gc.set_threshold(500_000, 20, 100)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows


def has_cuda() -> bool:
    """Answers without importing torch on a machine that has no NVIDIA driver."""
    return any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")) and device().type == "cuda"


@cache
def device() -> "torch.device":
    """CUDA when there is one. An empty CUDA_VISIBLE_DEVICES keeps the work on the CPU."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def number_type(precision: str) -> str:
    """For `auto`, bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if precision != "auto":
        return precision
    return "bfloat16" if _has_bfloat16() else "float32"


@cache
def _has_bfloat16() -> bool:
    if has_cuda():
        import torch

        return torch.cuda.is_bf16_supported(including_emulation=False)
    processor = Path("/proc/cpuinfo")  # stages that only need a cache key import no torch
    return processor.is_file() and "avx512_bf16" in processor.read_text()


def compute_type(precision: str) -> "torch.dtype":
    import torch

    return torch.bfloat16 if number_type(precision) == "bfloat16" else torch.float32


def autocast(precision: str, cache_enabled: bool | None = None) -> "torch.autocast":
    """Mixed precision for training, which is off in float32."""
    import torch

    dtype = compute_type(precision)
    return torch.autocast(device().type, dtype, enabled=dtype != torch.float32, cache_enabled=cache_enabled)


class BatchSize:
    """A batch size that halves, and stays halved, when the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(self, work: Callable[[int], T]) -> T:
        """Call `work(size)` until it fits. It must be safe to repeat."""
        import torch

        while True:
            try:
                return work(self.size)
            except torch.OutOfMemoryError as error:
                if self.size == 1:
                    raise VidcapError(
                        "The GPU is out of memory even for a batch of one. Free it, or choose a smaller model."
                    ) from error
            self.size //= 2
            torch.cuda.empty_cache()
            say(f"Out of GPU memory: going on with batches of {self.size}.")
