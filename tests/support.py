"""What several test files need: the command, a free port, and small videos and data sets of their own."""

import csv
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import ThreadingHTTPServer
from itertools import product
from pathlib import Path
from threading import Thread

import av
import httpx
import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from vidcap.cli import main

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
TINY = ROOT / "tests" / "tiny.yaml"
COMMAND = [sys.executable, "-m", "vidcap"]


def vidcap(*arguments, check=True, **options):
    """The command, in a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def invoke(*arguments, status=0):
    """The command in this process, which spares its imports."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def invoke_json(*arguments, status=0):
    return json.loads(invoke(*arguments, "--json", status=status).stdout)


_ON_KFP = """
import sys
from kfp import components, local
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.training import compile_pipeline
from vidcap.recipes.job import make_job
volume, videos, captions, recipe, shards = sys.argv[1:]
job = make_job(videos=videos, captions=[captions], recipe=recipe)
local.init(local.SubprocessRunner(use_venv=False), pipeline_root=f"{volume}/artifacts")
components.load_component_from_text(compile_pipeline(load_cluster(mount=volume), job))(shards=int(shards))
"""


def run_on_kfp(volume, videos, captions, recipe, shards=1, env=None):
    """The compiled pipeline under kfp.local, in a process of its own. Its volume is then a workspace."""
    volume.mkdir()
    arguments = map(str, (volume, videos, captions, recipe, shards))
    subprocess.run([sys.executable, "-c", _ON_KFP, *arguments], env=env, cwd=volume, check=True)
    return volume


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    family = psutil.Process(process.pid)
    for member in [*family.children(recursive=True), family]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@contextmanager
def serving(command, health="/health", **options):
    """Start a server on a free loopback port, and yield its URL once it answers."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    server = subprocess.Popen([*map(str, command), "--port", str(port)], **options)
    try:
        for _ in range(1200):
            assert server.poll() is None, "the server stopped"
            with suppress(httpx.TransportError):
                if httpx.get(url + health).is_success:
                    break
            time.sleep(0.2)
        yield url
    finally:
        if server.poll() is None:
            kill_tree(server)


def listener(url):
    """The child of this process that `serving` started for this URL."""
    (process,) = [each for each in psutil.Process().children() if each.cmdline()[-1:] == [url.rpartition(":")[2]]]
    return process


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def http_server(handler):
    """Yield the URL of a loopback server with this `http.server` handler."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)
    return arguments[-1]


def numbered_frame(number, width=128, height=96):
    """A picture that shows its number, as 16 black or white bars, under a red corner at the top left."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[height // 2 :] = 255 * (number >> (np.arange(width) * 16 // width) & 1)[:, None]
    pixels[: height // 4, : width // 4, 0] = 255
    return pixels


def frame_number(pixels):
    height, width, _ = pixels.shape
    return sum(int(pixels[height * 3 // 4, int(width * (bit + 0.5) / 16)].mean() > 128) << bit for bit in range(16))


def write_video(
    path, frames=30, codec="libx264", fps=10, times=None, turns=0, size=(128, 96), first=0, key_every=10, **options
):
    """Numbered frames, at `times` if given, stored turned by `turns` quarters with the tag that puts them upright."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, fps, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream.codec_context.width, stream.codec_context.height = size[:: -1 if turns % 2 else 1]
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        stream.codec_context.gop_size = key_every
        if codec == "mpeg4":
            stream.codec_context.max_b_frames = 2
        if turns:
            stream.set_display_rotation(90 * turns)
        for number in range(len(times) if times else frames):
            pixels = np.ascontiguousarray(np.rot90(numbered_frame(first + number, *size), -turns))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(times[number] * fps) if times else number, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_csv(path, rows, header=("video_id", "split", "caption"), **options):
    with path.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


SUBJECTS, ACTIONS = ("dog", "café", "собака", "कुत्ता"), ("runs", "sleeps", "jumps")


def array_data(folder, clips=96, seed=0):
    """Captions with two precomputed features: `who` tells the subject, and `what` the action."""
    folder.mkdir(parents=True, exist_ok=True)
    random, scenes = np.random.default_rng(seed), list(product(range(4), range(3)))
    who, what, rows = {}, {}, []
    for number in range(clips):
        clip, (subject, action) = f"{number:03}", scenes[number % 12]
        who[clip] = np.eye(8)[subject] + random.normal(0, 0.1, (2 + number % 3, 8))
        what[clip] = np.eye(6)[action] + random.normal(0, 0.1, 6)
        split = ("train", "val", "train", "test")[number // 12 % 4]
        rows += [
            (clip, split, f"{article} {SUBJECTS[subject]} {ACTIONS[action]} outside") for article in ("a", "a", "the")
        ]
    np.savez(folder / "who.npz", **who)
    np.savez(folder / "what.npz", **what)
    write_csv(folder / "captions.csv", rows)
    return [
        "--captions",
        folder / "captions.csv",
        *(f"--features={name}={folder / name}.npz" for name in ("who", "what")),
    ]
