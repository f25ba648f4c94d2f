"""The CPU form of the kernels: numba loops that stream rows through the cache, and OpenCV's plain filters."""

from .cpu_farneback import expand, refine
from .cpu_histograms import describe
from .cpu_images import blur, corners, grey, median, resize, shrink, texture, warp

__all__ = ["blur", "corners", "describe", "expand", "grey", "median", "refine", "resize", "shrink", "texture", "warp"]
