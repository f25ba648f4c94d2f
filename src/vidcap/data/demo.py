"""A synthetic data set: a coloured shape crosses a plain background.

Single frames tell the colour and the shape. Only motion tells the direction, because each path is as likely as
its reverse.
"""

import csv
from itertools import cycle, product
from pathlib import Path

import av
import numpy as np

from vidcap.storage import publish_once

COLOURS = {"red": (225, 50, 45), "green": (50, 190, 70), "blue": (60, 95, 240), "yellow": (240, 215, 50)}
SHAPES = ("circle", "square", "triangle")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_TEMPLATES = (
    "a {} {} moves {}",
    "a {} {} moves {}",
    "a {} {} is moving {}",
    "the {} {} slides {} across the screen",
)
_CLIPS = {"train": 192, "val": 48, "test": 48}
_SIDE, _FRAMES, _FPS = 96, 20, 10


def demo_data(folder: Path) -> tuple[Path, Path]:
    """The folder of videos and the caption file, rendered on first use. `unseen.mp4` beside them is in no split."""
    publish_once(folder, "synthetic data", _render_all)
    return folder / "videos", folder / "captions.csv"


def _render_all(folder: Path) -> None:
    random = np.random.default_rng(0)
    scenes = cycle(product(COLOURS, SHAPES, DIRECTIONS))
    (folder / "videos").mkdir()
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["video_id", "split", "category", "caption"])
        for split, count in _CLIPS.items():
            for number in range(count):
                name, scene = f"synthetic_{split}_{number:03}", next(scenes)
                render(folder / "videos" / f"{name}.mp4", *scene, random)
                category = "round" if scene[1] == "circle" else "angular"
                table.writerows([name, split, category, template.format(*scene)] for template in _TEMPLATES)
    render(folder / "unseen.mp4", "blue", "triangle", "left", random)


def render(path: Path, colour: str, shape: str, direction: str, random: np.random.Generator) -> None:
    radius, speed, background = random.uniform(17, 21), random.uniform(1.3, 1.9), random.uniform(15, 45)
    middle = _SIDE / 2 + random.uniform(-7, 7, 2)
    with av.open(path, "w") as container:
        # Without cpu-independent, x264's output at this size changes with whatever the heap held before.
        options = {"crf": "20", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", _FPS, options)
        stream.codec_context.width = stream.codec_context.height = _SIDE
        for frame in range(_FRAMES):
            centre = middle + np.array(DIRECTIONS[direction]) * speed * (frame - (_FRAMES - 1) / 2)
            x, y = np.arange(_SIDE) - centre[0], np.arange(_SIDE)[:, None] - centre[1]
            outside = {  # the distance to the shape's edge, in pixels
                "circle": np.hypot(x, y) - radius,
                "square": np.maximum(abs(x), abs(y)) - 0.85 * radius,
                "triangle": np.maximum(0.866 * abs(x) - 0.5 * y, y) - 0.6 * radius,
            }[shape]
            cover = (0.5 - outside).clip(0, 1)[..., None]
            texture = (0.88 + 0.12 * np.sin(0.8 * x) * np.sin(0.8 * y))[..., None]  # gives the tracker a grip
            pixels = cover * texture * np.array(COLOURS[colour]) + (1 - cover) * background
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "rgb24")))
        container.mux(stream.encode())
