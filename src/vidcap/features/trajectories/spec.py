"""The method's parameters (Wang et al. 2013; Wang and Schmid 2013), the record layout and the pyramid's geometry."""

import math
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array or a torch tensor, by backend
Records: TypeAlias = Array  # (n, RECORD_SIZE) float32

KINDS = ("dt", "idt")

MAX_LEVELS = 8
LEVEL_RATIO = math.sqrt(2)

POLY_RADIUS = 7
POLY_SIGMA = 1.5
WINDOW_RADIUS = 5
WINDOW_SIGMA = 1.5
FLOW_ITERATIONS = 2
REGULARISER = 1e-3
BORDER_DAMPING = (0.14, 0.14, 0.4472, 0.4472, 0.4472)  # from the edge inwards
MEDIAN_SIZE = 5

SQUARE = 5  # level pixels between seeds
QUALITY = 0.001  # of the highest texture score, for seeds and corners alike
STEPS = 15

# Pruning, in full-size pixels.
MIN_SPREAD = math.sqrt(3)
MAX_SPREAD = 50.0
MAX_STEP = 20.0
MAX_STEP_SHARE = 0.7
MIN_RESIDUAL_STEP = 1.0

PATCH = 32  # level pixels
CELL = PATCH // 2
TIME_CELLS = 3
DIRECTIONS = 8
STILL = 0.4  # level pixels
BIN_FLOOR = 0.05

# Histograms are summed as int32, which is exact in any order and across wrap-around.
MAGNITUDE_UNIT = 2**14
MAX_MAGNITUDE = 2**31 // (CELL * CELL * MAGNITUDE_UNIT) - 1  # 511; a grey gradient reaches 361
ROOT_UNIT = 2**24

MAX_CORNERS = 1000
MIN_MATCHES = 50
MIN_INLIERS = 25
INLIER_DISTANCE = 1.0  # pixels
WARP_MARGIN = 5  # pixels

INFO_SIZE = 10
DESCRIPTORS = {
    "shape": slice(0, 30),
    "hog": slice(30, 126),
    "hof": slice(126, 234),
    "mbhx": slice(234, 330),
    "mbhy": slice(330, 426),
}
DESCRIPTOR_SIZE = DESCRIPTORS["mbhy"].stop
RECORD_SIZE = INFO_SIZE + DESCRIPTOR_SIZE
MAX_RELATIVE = 0.999


class Level(NamedTuple):
    scale: float
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width


class Paths(NamedTuple):
    """Where the flow takes n seeds."""

    x: Array  # (STEPS + 1, n) in level pixels
    y: Array
    pixel: Array  # (STEPS, n) where each step read the flow, as an index of Planes.flat
    held: Array  # (STEPS - 1, n) the number of the square that each later frame finds the point in, or 0
    inside: Array  # (n,) whether the point stays in the image to the end


def pyramid(height: int, width: int) -> list[Level]:
    """The levels that can hold a patch, finest first."""
    scales = [2 ** (k / 2) for k in range(MAX_LEVELS)]
    return [Level(s, round(height / s), round(width / s)) for s in scales if min(height, width) / s >= PATCH]


def gaussian(radius: int, sigma: float) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


@lru_cache(MAX_LEVELS)
def antialias_taps(scale: float) -> np.ndarray:
    """The blur of the full-size frame before it is resized for the flow."""
    if scale == 1:
        return np.array([0.25, 0.5, 0.25], np.float32)
    sigma = (scale - 1) / 2
    return gaussian(max(round(5 * sigma) // 2, 1), sigma).astype(np.float32)


@lru_cache(256)
def damping(size: int) -> np.ndarray:
    """The weight of each position along an axis in the flow's equations."""
    weights = np.ones(size, np.float32)
    weights[: len(BORDER_DAMPING)] *= BORDER_DAMPING
    return weights * weights[::-1]


def _polynomial_taps() -> np.ndarray:
    # 1, x and x^2 - variance are orthogonal under the Gaussian, so the weighted quadratic fit is separable.
    weight = gaussian(POLY_RADIUS, POLY_SIGMA)
    x = np.arange(-POLY_RADIUS, POLY_RADIUS + 1)
    basis = np.stack([x**0, x, x**2 - weight @ x**2])
    return (weight * basis / (basis**2 @ weight)[:, None]).astype(np.float32)


SMOOTH_TAPS, SLOPE_TAPS, CURVE_TAPS = (taps.copy() for taps in _polynomial_taps())
WINDOW_TAPS = gaussian(WINDOW_RADIUS, WINDOW_SIGMA).astype(np.float32)
TERMS = 5  # of the fitted polynomial, in the order x, y, xx, yy, xy


def _octant_series() -> np.ndarray:
    ratio = np.cos(np.linspace(0, np.pi / 2, 64, endpoint=False))
    return np.polyfit(ratio**2, np.arctan(ratio) / (np.pi / 4) / ratio, 6).astype(np.float32)


# arctan(r) on 0..1, in bins, is r times this polynomial in r^2 (highest power first), to about 1e-6.
OCTANT_SERIES = _octant_series()


def _median_network(count: int) -> list[tuple[int, int]]:
    """The exchanges of Batcher's odd-even merge sort that the middle of `count` values depends on."""
    exchanges = []
    for size in (2**k for k in range((count - 1).bit_length())):
        for gap in (size >> k for k in range(size.bit_length())):
            for start in range(gap % size, count - gap, 2 * gap):
                lows = range(start, min(start + gap, count - gap))
                exchanges += [(low, low + gap) for low in lows if low // (2 * size) == (low + gap) // (2 * size)]
    needed, network = {count // 2}, []
    for exchange in reversed(exchanges):
        if needed.intersection(exchange):
            needed.update(exchange)
            network.append(exchange)
    return network[::-1]


MEDIAN_NETWORK = _median_network(MEDIAN_SIZE**2)
