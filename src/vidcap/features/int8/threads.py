"""Divide a kernel's work among as many threads as torch has."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_POOL = ThreadPoolExecutor(thread_name_prefix="int8")


def in_shares(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call `kernel(share, shares, *arguments)` for each share."""
    shares = torch.get_num_threads()
    others = [_POOL.submit(kernel, share, shares, *arguments) for share in range(1, shares)]
    kernel(0, shares, *arguments)
    for other in others:
        other.result()
