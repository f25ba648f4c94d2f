"""Whether this machine's device and its fast paths work, and how fast they are. `vidcap doctor` prints the findings."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch

from vidcap import hardware
from vidcap.checks import Check
from vidcap.errors import VidcapError
from vidcap.features import trajectories
from vidcap.features.trajectories.proof import best_kernels
from vidcap.models.cuda_graphs import Batch, Graphs


def check_machine() -> Iterator[Check]:
    try:
        on_gpu = hardware.device().type == "cuda"
    except VidcapError as error:
        yield Check("device", "failed", str(error))
        return
    side = 4096 if on_gpu else 1024
    matrix = torch.randn(side, side, device=hardware.device()).to(hardware.compute_type("auto"))
    rate = 2 * side**3 / _seconds(lambda: matrix @ matrix) / 1e9
    speed = f"{rate:,.0f} GFLOP/s in {hardware.number_type('auto')}; cores: {hardware.cores()}"
    detail = f"Computing on {hardware.description('auto')} ({speed})."
    yield _check("device", detail, hardware.why_no_gpu() if hardware.gpu_is_unusable() else None)
    if on_gpu:
        yield _triton()
        yield _graphs()


def _triton() -> Check:
    failure = best_kernels("cuda")[1]
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    frames = [np.roll(noise, step, axis=1) for step in range(256)]
    rate = len(frames) / _seconds(lambda: list(trajectories.track(frames, ["dt"], "cuda")))
    fix = "Install a C compiler and Python's headers, and put libcuda.so.1 on the library path."
    found = f"They are not used ({failure})." if failure else "They equal the plain ones."
    return _check("Triton kernels", f"{found} Dense trajectories run at {rate:,.0f} frames/s.", failure and fix)


def _graphs() -> Check:
    weights, batch = torch.randn(64, 64, device=hardware.device(), requires_grad=True), {"x": torch.randn(8, 64)}

    def step(batch: Batch) -> list[torch.Tensor]:
        x = batch["x"]
        for _ in range(100):
            x = (x + x @ weights / 64).tanh()
        return list(torch.autograd.grad(x.sum(), weights))

    graphs = Graphs()
    gain = _seconds(lambda: step(hardware.on_device(batch))) / _seconds(lambda: graphs.run(step, batch))
    if graphs.active:
        return _check("CUDA graphs", f"A replay equals the plain step, and is {gain:.0f} times as fast.", None)
    fix = "Update the driver and torch." if graphs.failure else "Unset VIDCAP_CUDA_GRAPHS."
    return _check("CUDA graphs", f"They are not used ({graphs.failure or 'they are turned off'}).", fix)


def _check(name: str, detail: str, fix: str | None) -> Check:
    """vidcap works without any of these, only more slowly."""
    return Check(name, "warning" if fix else "passed", detail, fix)


def _seconds(work: Callable[[], object]) -> float:
    """The least of a few, since the first compiles."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        if hardware.has_cuda():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)
