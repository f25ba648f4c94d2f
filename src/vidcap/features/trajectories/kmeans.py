"""Seeded k-means: k-means++ starts, then Lloyd iterations on a growing share of the points."""

import numpy as np

from .backend import Backend
from .spec import Array

# (points per word at most, iterations). Early iterations only need to move the words roughly.
SCHEDULE = ((32, 8), (96, 4), (None, 4))
START_POINTS_PER_WORD = 8
ROWS_PER_FRAME = 128  # sizes the blocks of distances by the backend's batch: within a CPU's cache, large on a GPU


class Codebook:
    def __init__(self, backend: Backend, words: np.ndarray) -> None:
        self.backend = backend
        words = np.asarray(words, np.float32)
        # |x - w|^2 is least where [x, 1] . [w, -|w|^2 / 2] is greatest.
        self.weights = backend.array(np.concatenate([words.T, -0.5 * (words * words).sum(1)[None]]))

    def __len__(self) -> int:
        return self.weights.shape[1]

    def nearest(self, points: Array) -> Array:
        """The index of each point's nearest word."""
        xp = self.backend.xp
        rows = ROWS_PER_FRAME * self.backend.batch_frames
        labels = self.backend.zeros((len(points),), xp.int64)
        for start in range(0, len(points), rows):
            chunk = points[start : start + rows]
            scores = xp.concatenate([chunk, xp.ones_like(chunk[:, :1])], 1) @ self.weights
            xp.argmax(scores, 1, out=labels[start : start + rows])
        return labels


def kmeans(backend: Backend, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, d) float32 words. With too few distinct points some words repeat; with none, all are zero."""
    if not len(points):
        return np.zeros((count, points.shape[1]), np.float32)
    points = points[rng.permutation(len(points))]
    words = _spread_out(points[: START_POINTS_PER_WORD * count], count, rng)
    on_device = backend.array(points)
    for per_word, iterations in SCHEDULE:
        share = slice(per_word and per_word * count)
        for _ in range(iterations):
            labels = backend.to_host(Codebook(backend, words).nearest(on_device[share]))
            previous, words = words, _centres(points[share], labels, words)
            if np.array_equal(previous, words):
                break
    return words


def _spread_out(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    norms = (points * points).sum(1)
    distances = np.full(len(points), np.inf)
    chosen = [0]
    for draw in rng.random(count - 1):
        latest = chosen[-1]
        distances = np.minimum(distances, (norms + norms[latest] - 2 * (points @ points[latest])).clip(min=0))
        distances[latest] = 0
        cumulative = distances.cumsum()
        chosen.append(int(np.searchsorted(cumulative, draw * cumulative[-1])))
    return points[chosen]


def _centres(points: np.ndarray, labels: np.ndarray, words: np.ndarray) -> np.ndarray:
    # On the host, because a GPU's scattered float sums differ from run to run. A word with no points stays put.
    centres = words.copy()
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    for word, rows in enumerate(members):
        if len(rows):
            centres[word] = points[rows].mean(0)
    return centres
