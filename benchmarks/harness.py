"""Clocks, and one way to print a result."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

VIDCAP = [sys.executable, "-m", "vidcap"]


@dataclass(frozen=True)
class Options:
    large: bool
    scratch: Path
    peer: Path | None
    data: Path | None
    captions: list[Path]
    gguf: Path | None = None
    model: Path | None = None


def fastest(*works: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each one's least wall time. They take turns, so that a noisy machine slows them alike."""
    seconds = [float("inf")] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            start = time.perf_counter()
            work()
            if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[index] = min(seconds[index], time.perf_counter() - start)
    return seconds


def run_measured(command: Sequence[object], quiet: bool = True, cwd: Path | None = None) -> tuple[float, float]:
    """A command's wall time, and the peak memory in MB of the largest process that it waited for."""
    start, output = time.perf_counter(), subprocess.DEVNULL if quiet else None
    process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=output, cwd=cwd)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def show(work: str, count: float, unit: str, seconds: float, baseline: str = "", theirs: float | None = None) -> None:
    """The ratio is of speeds: above 1, vidcap is the faster."""

    def pace(time: float) -> str:
        return f"{count / time:,.{2 if count < 10 * time else 1}f} {unit}/s" if unit else f"{time:.2f} s"

    versus = f"; {baseline} {pace(theirs)}; ratio {theirs / seconds:.2f}" if theirs else ""
    print(f"  {work}: {pace(seconds)}{versus}", flush=True)


def show_stage(name: str, command: Sequence[object], cwd: Path | None = None) -> None:
    seconds, megabytes = run_measured(command, cwd=cwd)
    print(f"  {name}: {seconds:.1f} s, {megabytes:,.0f} MB", flush=True)
