"""The 5x5 median without branches.

With the window's columns and then its rows sorted, the median is that of three values: the greatest just below the
anti-diagonal, the anti-diagonal's own median, and the least just above it.
"""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from vidcap.features.cpu_jit import helper, kernel


@helper
def _order(a: f32, b: f32) -> tuple[f32, f32]:
    # Two comparisons, so that each becomes one min or max instruction.
    return a if a < b else b, a if a > b else b


@helper
def _sort(a: f32, b: f32, c: f32, d: f32, e: f32) -> tuple[f32, f32, f32, f32, f32]:
    a, b = _order(a, b)
    d, e = _order(d, e)
    c, e = _order(c, e)
    c, d = _order(c, d)
    a, d = _order(a, d)
    a, c = _order(a, c)
    b, e = _order(b, e)
    b, d = _order(b, d)
    b, c = _order(b, c)
    return a, b, c, d, e


@helper
def _sorted_row(columns: np.ndarray, rank: int, x: int) -> tuple[f32, f32, f32, f32, f32]:
    return _sort(
        columns[rank, x], columns[rank, x + 1], columns[rank, x + 2], columns[rank, x + 3], columns[rank, x + 4]
    )


@kernel
def median(images: np.ndarray, out: np.ndarray) -> None:
    frames, height, width = images.shape
    columns = np.empty((5, width + 4), f32)
    for t in range(frames):
        image = images[t]
        for y in range(height):
            y0, y1 = u64(max(y - 2, 0)), u64(max(y - 1, 0))
            y3, y4 = u64(min(y + 1, height - 1)), u64(min(y + 2, height - 1))
            for x in range(width):
                column = _sort(image[y0, x], image[y1, x], image[y, x], image[y3, x], image[y4, x])
                columns[0, x + 2], columns[1, x + 2], columns[2, x + 2], columns[3, x + 2], columns[4, x + 2] = column
            for rank in range(5):
                columns[rank, 0] = columns[rank, 1] = columns[rank, 2]
                columns[rank, width + 3] = columns[rank, width + 2] = columns[rank, width + 1]
            for x in range(width):
                a, b, c = _sorted_row(columns, 0, x), _sorted_row(columns, 1, x), _sorted_row(columns, 2, x)
                d, e = _sorted_row(columns, 3, x), _sorted_row(columns, 4, x)
                low = _order(_order(a[3], b[2])[1], _order(c[1], d[0])[1])[1]
                high = _order(_order(b[4], c[3])[0], _order(d[2], e[1])[0])[0]
                low, middle = _order(low, _sort(a[4], b[3], c[2], d[1], e[0])[2])
                out[t, y, x] = _order(low, _order(middle, high)[0])[1]
