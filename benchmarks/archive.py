"""Captioning an archive: the cuts beside PySceneDetect's, spans in containers with no index, and many small files.

python -m benchmarks.archive [shots] [every] [files] [--data DIR]
"""

import argparse
import random
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import scenedetect
import yaml

from benchmarks.harness import VIDCAP, Options, run_measured
from benchmarks.inputs import write_video
from benchmarks.spans import cpu_seconds, repeated
from vidcap.archive import captioning
from vidcap.archive.sources import Source, list_files
from vidcap.data import blank
from vidcap.data.shots import LONGEST, shots
from vidcap.data.video import Fit, Sampling, read_frames

# The frames that the default recipe takes of a clip.
SAMPLINGS = [
    Sampling(Fit(scale=224, crop=224), 8),
    Sampling(Fit(stretch=(224, 224)), 4),
    Sampling(Fit(stretch=(512, 512)), 3),
    blank.SAMPLING,
]
# So cheap a model that whatever else grows with the archive shows.
RECIPE = {
    "features": {"dt": {"kind": "trajectories", "short_side": 48, "words": 8, "samples": 1000, "sample_clips": 16}},
    "generators": {"only": {"init": ["dt"], "persist": ["dt"], "width": 32}},
    "training": {"max_epochs": 3, "optimizer": "adamw", "rate": 0.01},
    "evaluator": {"inputs": ["dt"], "word_size": 16, "maps": 8, "training": {"max_epochs": 1}},
}


def measure(options: Options) -> None:
    for part in PARTS.values():
        part(options)


def cuts(options: Options) -> None:
    if not options.data:
        print("  the cuts need real clips: give --data")
        return
    cv2.setNumThreads(1)
    msvd, msrvtt = (sorted((options.data / name / "videos").iterdir()) for name in ("msvd", "msrvtt-800"))
    films = {
        "40 of MSVD at 320x240": (msvd, (320, 240), 30),
        "12 of MSVD at 1280x720": (msvd[:12], (1280, 720), 30),
        "60 of MSR-VTT at 3 frames a second": (msrvtt[-60:], (298, 224), 3),
    }
    for title, (clips, size, fps) in films.items():
        path = options.scratch / "joined.mp4"
        joins = _joined(random.Random(17).sample(clips, len(clips)), path, size, fps)
        for name, find in (("--shots", _our_cuts), ("PySceneDetect", _their_cuts)):
            started = time.process_time()
            found = find(path)
            hits = sum(any(abs(cut - join) < 1.5 / fps for cut in found) for join in joins)
            print(
                f"  {title}, {name}: {hits} of {len(joins)} joins, {len(found) - hits} other cuts, "
                f"{time.process_time() - started:.1f} CPU s",
                flush=True,
            )


def _our_cuts(path: Path) -> list[float]:
    """Without the places where a long shot is divided."""
    spans = [(clip.start, clip.end or 0) for clip, _ in shots(SAMPLINGS, path)]
    return [end for start, end in spans[:-1] if abs(end - start - LONGEST / 2) > 1e-6]


def _their_cuts(path: Path) -> list[float]:
    return [start.seconds for start, _ in scenedetect.detect(str(path), scenedetect.AdaptiveDetector())[1:]]


def _joined(clips: list[Path], path: Path, size: tuple[int, int], fps: int) -> list[float]:
    starts, frames = [], 0
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for clip in clips:
            starts.append(frames / fps)
            for pixels in read_frames(clip, Fit(stretch=size)):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                frames += 1
        container.mux(stream.encode())
    return starts[1:]


def _workspace(options: Options) -> Path:
    if not (workspace := options.scratch / "workspace").exists():
        (recipe := options.scratch / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
        run_measured([*VIDCAP, "run", "--demo", "--recipe", recipe, "--workspace", workspace])
    return workspace


def every(options: Options) -> None:
    from vidcap import Captioner

    captioner = Captioner.load(1, _workspace(options))

    def caption(path: Path) -> None:
        source = Source(list_files([path]))
        rows = captioning.caption_videos(
            captioner, source, map(captioning.Task, source.videos), captioning.Options(every=1)
        )
        assert all("caption" in each.row for each in rows)

    caption(minute := write_video(options.scratch / "minute.mp4", 160, 120, 1800, seed=0))
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", "-i", minute, "-c:v", "wmv2", minute.with_suffix(".wmv")], check=True
    )
    for name, muxing in (("a.mp4", {}), ("a.flv", {}), ("a.wmv", {}), ("streamed.mkv", {"live": "1"})):
        source = minute.with_suffix(".wmv") if name.endswith("wmv") else minute
        seconds = {
            minutes: cpu_seconds(partial(caption, repeated(source, minutes, options.scratch / name, muxing)))
            for minutes in ((4, 16) if options.large else (2, 8))
        }
        print(
            f"  --every 1, {name}: " + ", ".join(f"{n} minutes in {each:.1f} CPU s" for n, each in seconds.items()),
            flush=True,
        )


def files(options: Options) -> None:
    workspace, folder = _workspace(options), options.scratch / "files"
    content = write_video(options.scratch / "small.mp4", 48, 48, 2, seed=0).read_bytes()
    folder.mkdir()
    for count in (2_000, 20_000) if options.large else (200, 2_000):
        for number in range(count):  # each is another file to vidcap, by an empty box at its end
            (folder / f"{number:06}.mp4").write_bytes(content + b"\0\0\0\x0cfree" + np.int32(number).tobytes())
        out, cache = options.scratch / f"{count}.csv", f"XDG_CACHE_HOME={options.scratch}/cache"
        for title in ("the first time", "again"):
            before = _children_cpu()
            command = ["env", cache, *VIDCAP, "caption", folder, "--out", out, "--model", 1, "--workspace", workspace]
            seconds, megabytes = run_measured(command)
            print(
                f"  {count:,} files, {title}: {seconds:.1f} s, {_children_cpu() - before:.1f} CPU s in the main "
                f"process, {megabytes:,.0f} MB",
                flush=True,
            )


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


PARTS: dict[str, Callable[[Options], None]] = {"shots": cuts, "every": every, "files": files}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.archive")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--size", choices=("small", "large"), default="small")
    parser.add_argument("--data", type=Path, help="real clips: msvd/videos/ and msrvtt-800/videos/")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or PARTS:
            PARTS[name](Options(arguments.size == "large", Path(scratch), None, arguments.data, []))
