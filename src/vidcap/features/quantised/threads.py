"""Divide a kernel's work among as many threads as torch has.

numba's loops run on OpenMP's team, which is torch's too. Other threads would compete with it, as it spins while idle.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numba
import torch

from vidcap.features.cpu_jit import kernel

_ONE_AT_A_TIME = Lock()  # where there is no OpenMP, numba's own pool allows no more


def in_shares(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function whose first argument is the number of shares, over which it loops with `prange`."""
    compiled = kernel(function, parallel=True)

    def run(*arguments: Any) -> None:
        with _ONE_AT_A_TIME:
            threads = torch.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            if torch.get_num_threads() != threads:  # numba's first use sets OpenMP's number to its own
                torch.set_num_threads(threads)
            compiled(threads, *arguments)

    return run
