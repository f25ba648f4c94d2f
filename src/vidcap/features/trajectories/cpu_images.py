"""Pyramids, texture, corners and warping."""

import cv2
import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from vidcap.features.cpu_jit import helper, kernel

from . import spec
from .spec import QUALITY, WARP_MARGIN


def grey(frames: list[np.ndarray]) -> np.ndarray:
    return np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames], f32)


def shrink(images: np.ndarray, out: np.ndarray) -> None:
    for image, target in zip(images.astype(np.uint8), out, strict=True):
        target[:] = cv2.resize(image, target.shape[::-1])


def blur(images: np.ndarray, scale: float) -> np.ndarray:
    taps, out = spec.antialias_taps(scale), np.empty_like(images)
    for image, target in zip(images, out, strict=True):
        cv2.sepFilter2D(image, -1, taps, taps, target)
    return out


def resize(images: np.ndarray, height: int, width: int, gain: float) -> np.ndarray:
    out = np.empty((len(images), height, width), f32)
    for image, target in zip(images, out, strict=True):
        cv2.resize(image, (width, height), target)
    if gain != 1:
        out *= gain
    return out


@helper
def mirror(index: int, size: int) -> u64:
    """Reflect an index that is at most one past either end."""
    return u64(size - 2 if index == size else abs(index))


@helper
def _mirror_ends(row: np.ndarray) -> None:
    row[0], row[-1] = row[2], row[-3]


@kernel
def texture(images: np.ndarray) -> np.ndarray:
    frames, height, width = images.shape
    out = np.empty_like(images)
    smooth, change = np.empty(width + 2, f32), np.empty(width + 2, f32)
    products = np.empty((3, width + 2), f32)
    ring = np.empty((3, 3, width), f32)  # row, product, x
    for t in range(frames):
        image = images[t]
        for y in range(height + 1):
            if y < height:
                up, down = mirror(y - 1, height), mirror(y + 1, height)
                for x in range(width):
                    smooth[x + 1] = image[up, x] + f32(2) * image[y, x] + image[down, x]
                    change[x + 1] = image[down, x] - image[up, x]
                _mirror_ends(smooth)
                _mirror_ends(change)
                for x in range(width):
                    dx, dy = smooth[x + 2] - smooth[x], change[x] + f32(2) * change[x + 1] + change[x + 2]
                    products[0, x + 1], products[1, x + 1], products[2, x + 1] = dx * dx, dx * dy, dy * dy
                for k in range(3):
                    row, summed = products[k], ring[y % 3, k]
                    _mirror_ends(row)
                    for x in range(width):
                        summed[x] = row[x] + row[x + 1] + row[x + 2]
            if y > 0:
                a, b, c = ring[mirror(y - 2, height) % u64(3)], ring[(y - 1) % 3], ring[mirror(y, height) % u64(3)]
                row = out[t, y - 1]
                for x in range(width):
                    xx, xy, yy = a[0, x] + b[0, x] + c[0, x], a[1, x] + b[1, x] + c[1, x], a[2, x] + b[2, x] + c[2, x]
                    half = f32(0.5) * (xx - yy)
                    row[x] = f32(0.5) * (xx + yy) - np.sqrt(half * half + xy * xy)
    return out


def corners(texture: np.ndarray) -> np.ndarray:
    out = np.full((len(texture), spec.MAX_CORNERS), -1)
    for scores, row in zip(texture, out, strict=True):
        peaks = scores * ((scores == cv2.dilate(scores, np.ones((3, 3), np.uint8))) & (scores > QUALITY * scores.max()))
        peaks[[0, -1]] = peaks[:, [0, -1]] = 0
        found = np.flatnonzero((peaks == cv2.dilate(peaks, np.ones((5, 5), np.uint8))) & (peaks > 0))
        found = found[np.argsort(-peaks.take(found), stable=True)[: len(row)]]
        row[: len(found)] = found
    return out


@kernel
def warp(before: np.ndarray, after: np.ndarray, homographies: np.ndarray) -> np.ndarray:
    frames, height, width = before.shape
    out = np.empty_like(before)
    source, along, across = np.empty(width, np.int32), np.empty(width, f32), np.empty(width, f32)
    for t in range(frames):
        a, b, c, d, e, f, g, h, i = homographies[t].ravel()
        image = after[t].reshape(-1)
        for y in range(height):
            for x in range(width):
                depth = g * x + (h * y + i)
                to_x, to_y = f32((a * x + (b * y + c)) / depth), f32((d * x + (e * y + f)) / depth)
                inside = (to_x > WARP_MARGIN) & (to_x < width - 1 - WARP_MARGIN)
                inside &= (to_y > WARP_MARGIN) & (to_y < height - 1 - WARP_MARGIN)
                to_x, to_y = to_x if inside else f32(0), to_y if inside else f32(0)
                column, row = np.int32(to_x), np.int32(to_y)
                source[x], along[x], across[x] = row * width + column, to_x - f32(column), to_y - f32(row)
            for x in range(width):
                at, below = u64(source[x]), u64(source[x] + width)
                top = image[at] + (image[at + u64(1)] - image[at]) * along[x]
                bottom = image[below] + (image[below + u64(1)] - image[below]) * along[x]
                out[t, y, x] = np.rint(top + (bottom - top) * across[x]) if at else before[t, y, x]
    return out
