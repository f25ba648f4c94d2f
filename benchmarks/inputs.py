"""Generated inputs, so that the benchmarks need no data set."""

from pathlib import Path

import av
import cv2
import numpy as np


def write_video(path: Path, width: int, height: int, frames: int, seed: int) -> Path:
    """A drifting texture at 30 frames a second, which costs about what real footage does to decode."""
    random = np.random.default_rng(seed)
    texture = cv2.resize(random.integers(0, 256, (height // 12, width // 12, 3), np.uint8), (width, height))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "26"})
        stream.width, stream.height = width, height
        for number in range(frames):
            pixels = np.roll(texture, (number, 2 * number), axis=(0, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def word_numbers(count: int, vocabulary: int, seed: int = 0) -> list[list[int]]:
    """Sentences of about nine words, as in MSR-VTT, with Zipf's frequencies. Numbers start at 2."""
    random = np.random.default_rng(seed)
    lengths = random.lognormal(2.12, 0.4, count).round().clip(3, 20).astype(int)
    numbers = (np.exp(random.random(lengths.sum()) * np.log(vocabulary - 2)) + 1).astype(int)
    return [part.tolist() for part in np.split(numbers, np.cumsum(lengths)[:-1])]


def captions(count: int, vocabulary: int, seed: int = 0) -> list[str]:
    return [" ".join(f"w{number}" for number in numbers) for numbers in word_numbers(count, vocabulary, seed)]
