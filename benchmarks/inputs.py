"""Generated inputs, so that the benchmarks need no data set."""

import csv
import shutil
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.harness import Options

CAPTIONS_EACH = 20


def write_video(path: Path, width: int, height: int, frames: int, seed: int) -> Path:
    """A grainy texture that turns and drifts, at 30 frames a second. Its bit rate, which decides the cost of
    decoding, is that of web video: 340 kbit/s at 320x240 and 4 Mbit/s in full HD. Key frames are x264's default."""
    random = np.random.default_rng(seed)
    texture = cv2.resize(random.integers(0, 256, (height // 12, width // 12, 3), np.uint8), (width, height))
    grain = random.integers(0, 12, (height + 16, width, 3), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = width, height
        stream.bit_rate = round(340_000 * (width * height / 76_800) ** 0.75)
        for number in range(frames):
            turn = cv2.getRotationMatrix2D((number, height / 2), number / 5, 1)
            pixels = cv2.warpAffine(texture, turn, (width, height), borderMode=cv2.BORDER_REFLECT)
            pixels = cv2.add(pixels, grain[random.integers(16) :][:height])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def short_clips(options: Options, count: int) -> list[Path]:
    """Small ones are MSR-VTT's, or else of their size and length. Large ones are in full HD."""
    if options.data and not options.large and (real := sorted(options.data.glob("msrvtt-800/videos/*"))):
        return real[-count:]
    shape, files = ((1920, 1080, 150), 2) if options.large else ((320, 240, 450), 8)
    paths = [write_video(options.scratch / f"{at}.mp4", *shape, at) for at in range(files)]
    return [Path(shutil.copy(paths[at % files], options.scratch / f"clip{at}.mp4")) for at in range(count)]


def word_numbers(count: int, vocabulary: int, seed: int = 0) -> list[list[int]]:
    """Sentences of about nine words, as in MSR-VTT, with Zipf's frequencies. Numbers start at 2."""
    random = np.random.default_rng(seed)
    lengths = random.lognormal(2.12, 0.4, count).round().clip(3, 20).astype(int)
    numbers = (np.exp(random.random(lengths.sum()) * np.log(vocabulary - 2)) + 1).astype(int)
    return [part.tolist() for part in np.split(numbers, np.cumsum(lengths)[:-1])]


def captions(count: int, vocabulary: int, seed: int = 0) -> list[str]:
    return [" ".join(f"w{number}" for number in numbers) for numbers in word_numbers(count, vocabulary, seed)]


def write_captions(path: Path, splits: dict[str, int], vocabulary: int) -> Path:
    """Twenty captions each for clips c0, c1 and so on. `splits` says how many clips each split has."""
    clips = [split for split, count in splits.items() for _ in range(count)]
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["video_id", "split", "caption"])
        for number, split in enumerate(clips):
            table.writerows((f"c{number}", split, text) for text in captions(CAPTIONS_EACH, vocabulary, number))
    return path
