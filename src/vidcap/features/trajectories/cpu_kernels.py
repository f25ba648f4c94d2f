"""The CPU form of the kernels: numba loops that stream rows through the cache, and OpenCV's plain filters."""

from functools import partial

import numpy as np

from . import seeds
from .cpu_farneback import expand, refine
from .cpu_histograms import describe
from .cpu_images import blur, corners, grey, resize, shrink, texture, warp
from .cpu_median import median

__all__ = [
    "blur",
    "corners",
    "describe",
    "expand",
    "follow",
    "grey",
    "median",
    "occupy",
    "refine",
    "resize",
    "shrink",
    "texture",
    "warp",
]

follow = partial(seeds.follow, np)
occupy = partial(seeds.occupy, np)
