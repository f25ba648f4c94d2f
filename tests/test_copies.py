"""A re-saved copy of a held-out clip stays out of training, and a clip that only looks like one stays in."""

import base64
import shutil

import numpy as np
import pytest
from support import ffmpeg, invoke_json, write_csv

from vidcap.data.copies import Signature, suspects
from vidcap.data.demo import demo_data

WAYS = {
    "resized": ["-vf", "scale=trunc(iw/3)*2:trunc(ih/3)*2"],
    "upscaled": ["-vf", "scale=1280:720", "-preset", "ultrafast", "-t", 30],
    "re-encoded": ["-crf", 32],
    "other codec": ["-c:v", "libvpx-vp9", "-cpu-used", 8, "-b:v", "300k"],
    "more frames": ["-r", 25],
    "fewer frames": ["-vf", "fps=source_fps*2/3"],
}


def plant(videos, originals):
    """Returns each copy's id with its original's."""
    for original, (way, options) in zip(originals, WAYS.items(), strict=False):
        ffmpeg("-i", videos / f"{original}.mp4", *options, videos / f"{way}.mp4")
    (videos / "padded.mp4").write_bytes((videos / f"{originals[-1]}.mp4").read_bytes() + bytes(8))
    return dict(zip([*WAYS, "padded"], originals, strict=True))


def check(tmp_path, videos, rows, copies):
    captions = write_csv(tmp_path / "c.csv", [*rows, *((copy, "train", "a copy") for copy in copies)])
    options = ["--videos", videos, "--captions", captions, "--set", "validate.max_excluded=1"]
    excluded = invoke_json("validate", *options, "--workspace", tmp_path / "ws")["excluded"]
    assert {clip["id"] for clip in excluded} == set(copies)
    assert all(f"duplicate of {copies[clip['id']]} (" in clip["reason"] for clip in excluded)


def test_copies_are_found_among_the_demos_lookalikes(tmp_path):
    videos, _ = demo_data(tmp_path / "demo")
    rows = [(path.stem, path.stem.split("_")[1], "a shape") for path in videos.iterdir()]
    check(tmp_path, videos, rows, plant(videos, [f"synthetic_{('val', 'test')[n % 2]}_{5 * n:03}" for n in range(7)]))


def test_copies_are_found_among_real_clips(shared, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    paths = sorted((shared / "data/msrvtt-800/videos").iterdir())[:120]
    for path in paths:
        shutil.copyfile(path, videos / path.name)
    rows = [(path.stem, "val" if number % 2 else "train", "a clip") for number, path in enumerate(paths)]
    check(tmp_path, videos, rows, plant(videos, [path.stem for path in paths[1:15:2]]))


@pytest.mark.parametrize("spread", [2, 60], ids=["all alike", "all different"])
def test_a_clip_has_few_suspects_and_its_original_is_among_them(spread):
    random = np.random.default_rng(0)
    pixels = (128 + random.normal(0, spread / 5, (3000, 25)) @ random.normal(size=(25, 432))).clip(1, 254)
    pixels[:100] = pixels[-100:] + random.normal(0, 0.3, (100, 432))
    signatures = [Signature(10, 0, base64.b64encode(row.round().astype(np.uint8)).decode()) for row in pixels]
    pairs = set(suspects(signatures[:2000], signatures[2000:]))
    assert pairs >= {(clip, 900 + clip) for clip in range(100)} and len(pairs) <= 4 * 2000
