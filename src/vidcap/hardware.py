"""Which device and number type to compute with, and how to fit in its memory."""

import ctypes
import gc
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vidcap.errors import VidcapError
from vidcap.progress import say

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

DEVICE, CORES = "VIDCAP_DEVICE", "VIDCAP_CORES"
INT8 = "int8"
CGROUP = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def cores() -> int:
    """The cores that this process may use. A pod sees all of its node's, so its quota counts too."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, and v1
        files = [CGROUP / name for name in names]
        if files[0].is_file():
            allowed, period = (word for file in files for word in file.read_text().split())
            if allowed not in ("max", "-1"):
                count = min(count, max(1, round(int(allowed) / int(period))))
    return min(count, int(os.environ.get(CORES, count)))  # a replica's share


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
    return (has_nvidia_driver() or bool(os.environ.get(DEVICE))) and device().type == "cuda"


def has_nvidia_driver() -> bool:
    return any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg"))


@cache
def device() -> "torch.device":
    """What VIDCAP_DEVICE demands, or else CUDA when there is one."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    if (demanded := os.environ.get(DEVICE, "")) not in ("", "cpu", "cuda"):
        raise VidcapError(f"{DEVICE} must be cpu or cuda, not '{demanded}'.")
    if demanded == "cuda" and not torch.cuda.is_available():
        raise VidcapError(f"A GPU was asked for ({DEVICE}=cuda), but there is none to use. {why_no_gpu()}")
    if demanded == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    _check_card()
    torch.backends.cudnn.allow_tf32 = False  # or convolutions in float32 would keep only 10 bits
    return torch.device("cuda")


def why_no_gpu() -> str:
    import torch

    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. Install a build with it."
    if not has_nvidia_driver():
        return "No NVIDIA device is present. A container needs the NVIDIA runtime, and a pod a node with a GPU."
    return (
        f"torch cannot use the NVIDIA device. Check that the driver supports CUDA {torch.version.cuda}, that "
        "libcuda.so.1 is on the library path, and that CUDA_VISIBLE_DEVICES does not hide the GPU."
    )


def _check_card() -> None:
    import torch

    major, minor = torch.cuda.get_device_capability()
    built = [int(match[0]) for name in torch.cuda.get_arch_list() if (match := re.search(r"\d+", name))]
    if torch.version.cuda and 10 * major + minor < min(built, default=0):
        raise VidcapError(
            f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, and torch {torch.__version__} "
            f"needs {min(built) / 10} or more. Install a torch built for an older CUDA, or set {DEVICE}=cpu."
        )


def description(precision: str) -> str:
    if has_cuda():
        import torch

        return f"the {torch.cuda.get_device_name()}, in {number_type(precision)}"
    if backbone_type(precision) == INT8:
        return "the CPU, in float32, with integers for frozen networks' linear layers"
    return f"the CPU, in {number_type(precision)}"


def gpu_is_unusable() -> bool:
    """Whether there is a GPU that torch cannot use, though nobody has hidden it."""
    hidden = os.environ.get(DEVICE) == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return Path("/dev/nvidiactl").exists() and not hidden and not has_cuda()


@cache
def announce(precision: str) -> None:
    say(f"Computing on {description(precision)}.{f' {why_no_gpu()}' if gpu_is_unusable() else ''}")


def on_device(batch: Mapping[str, "torch.Tensor"]) -> dict[str, "torch.Tensor"]:
    return {name: tensor.to(device()) for name, tensor in batch.items()}


def number_type(precision: str) -> str:
    """For `auto`, bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if precision != "auto":
        return precision
    return "bfloat16" if _has_bfloat16() else "float32"


def backbone_type(precision: str) -> str:
    """The number type of frozen networks, which unlike training can be 8 bits."""
    return INT8 if precision == "auto" and suits_int8() else number_type(precision)


def suits_int8() -> bool:
    """With AVX-512, float32 is nearly as fast as vidcap's 8-bit kernels. numba must compile them for this processor."""
    if os.environ.get("VIDCAP_INT8") == "0" or "NUMBA_CPU_NAME" in os.environ or has_cuda():
        return False
    return "avx2" in processor_flags() and "avx512f" not in processor_flags()


@cache
def _has_bfloat16() -> bool:
    if has_cuda():
        import torch

        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in processor_flags()


@cache
def processor_flags() -> set[str]:
    """Read without torch, which stages that only need a cache key do not import."""
    return set(file.read_text().split()) if (file := Path("/proc/cpuinfo")).is_file() else set()


def compute_type(precision: str) -> "torch.dtype":
    import torch

    return torch.bfloat16 if number_type(precision) == "bfloat16" else torch.float32


def autocast(precision: str) -> "torch.autocast":
    """Mixed precision for training, which is off in float32. A CUDA graph cannot use casts made before it."""
    import torch

    dtype = compute_type(precision)
    return torch.autocast(device().type, dtype, enabled=dtype != torch.float32, cache_enabled=device().type != "cuda")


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
