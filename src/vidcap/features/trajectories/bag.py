"""Bag of features: sample descriptors, fit codebooks, and count words while the clip streams."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .backend import get_backend
from .engine import run
from .kmeans import Codebook, kmeans
from .spec import DESCRIPTOR_SIZE, DESCRIPTORS, INFO_SIZE, KINDS


def sample(
    frames: Iterable[np.ndarray], kinds: Sequence[str], limit: int, seed: int, device: str = "cpu"
) -> dict[str, np.ndarray]:
    """By kind, a uniform sample of at most `limit` (n, 426) descriptors, in random order."""
    if limit < 0:
        raise ValueError(f"limit must not be negative, not {limit}")
    backend = get_backend(device)
    rngs = {kind: np.random.default_rng([seed, index]) for index, kind in enumerate(KINDS)}
    reservoirs = {kind: _Reservoir(limit) for kind in kinds}
    for block in run(backend, frames, kinds):
        for kind, records in block.items():
            keys = rngs[kind].random(len(records))
            rows = reservoirs[kind].admits(keys)
            reservoirs[kind].add(keys[rows], backend.to_host(records[backend.array(rows), INFO_SIZE:]))
    return {kind: reservoir.settle() for kind, reservoir in reservoirs.items()}


class _Reservoir:
    """The rows with the `limit` smallest keys."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bound = 1.0 if limit else 0.0
        self.keys = [np.zeros(0)]
        self.rows = [np.zeros((0, DESCRIPTOR_SIZE), np.float32)]
        self.count = 0

    def admits(self, keys: np.ndarray) -> np.ndarray:
        return np.flatnonzero(keys < self.bound)[np.argsort(keys[keys < self.bound])[: self.limit]]

    def add(self, keys: np.ndarray, rows: np.ndarray) -> None:
        if len(keys):
            self.keys.append(keys)
            self.rows.append(rows)
            self.count += len(keys)
        if self.count > 1.5 * self.limit:
            self.settle()
            self.bound = self.keys[0][-1]

    def settle(self) -> np.ndarray:
        keys = np.concatenate(self.keys)
        order = np.argsort(keys)[: self.limit]
        self.keys, self.rows, self.count = [keys[order]], [np.concatenate(self.rows)[order]], len(order)
        return self.rows[0]


def fit_codebooks(samples: np.ndarray, words: int, seed: int, device: str = "cpu") -> dict[str, np.ndarray]:
    """A (words, d) float32 codebook for each descriptor, from (n, 426) samples."""
    if samples.ndim != 2 or samples.shape[1] != DESCRIPTOR_SIZE:
        raise ValueError(f"samples must be (n, {DESCRIPTOR_SIZE}), not {samples.shape}")
    if words < 1:
        raise ValueError(f"words must be at least 1, not {words}")
    backend, samples = get_backend(device), np.asarray(samples, np.float32)
    return {
        name: kmeans(backend, samples[:, columns], words, np.random.default_rng([seed, index]))
        for index, (name, columns) in enumerate(DESCRIPTORS.items())
    }


def encode(
    frames: Iterable[np.ndarray], codebooks: Mapping[str, Mapping[str, np.ndarray]], device: str = "cpu"
) -> dict[str, np.ndarray]:
    """For each kind in `codebooks`, the five L1-normalised word histograms end to end; zeros if nothing moves."""
    backend = get_backend(device)
    books = {}
    for kind, words in codebooks.items():
        for name, columns in DESCRIPTORS.items():
            size = columns.stop - columns.start
            if name not in words or words[name].shape[1:] != (size,) or not len(words[name]):
                raise ValueError(f"the {kind} codebooks need {name} with shape (words, {size})")
            books[kind, name] = Codebook(backend, words[name])
    counts = {key: backend.zeros((len(book),), backend.xp.int64) for key, book in books.items()}
    for block in run(backend, frames, list(codebooks)):
        for (kind, name), book in books.items():
            labels = book.nearest(block[kind][:, INFO_SIZE:][:, DESCRIPTORS[name]])
            backend.add_counts(counts[kind, name], labels)
    features = {}
    for kind in codebooks:
        histograms = [backend.to_host(counts[kind, name]) for name in DESCRIPTORS]
        features[kind] = np.concatenate([h / max(h.sum(), 1) for h in histograms]).astype(np.float32)
    return features
