"""Check and time the trajectory features: python benchmarks/trajectories.py [--data DIR] [--device cuda] [PART ...]

Exits with status 1 if a check or a required figure is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import chain, islice, pairwise, repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Any

if __name__ == "__main__":  # before NumPy starts its threads; the workers inherit it
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")

import av
import cv2
import numpy as np

from vidcap.data.video import read_frames
from vidcap.features import trajectories
from vidcap.features.trajectories import DESCRIPTORS, INFO_SIZE, KINDS

CLIPS = ("cockatoo", "plant", "bunny")
HISTOGRAMS = ("hog", "hof", "mbhx", "mbhy")
WORDS = 1000
AUTHORS_YARDSTICKS: dict[Sequence[str], float] = {("dt",): 3.4, ("idt",): 6.8}
MIN_H100_RATE = {("dt",): 5000, KINDS: 3000}  # frames/s
MIXED_SIZES = ((240, 426), (240, 360), (426, 240), (240, 294), (180, 320), (240, 400))

Line = tuple[str, bool]  # a finding, and whether it is acceptable


def compare(records: np.ndarray, folder: Path, case: str) -> dict[str, tuple[float, float, float]]:
    """Each measure of agreement with the authors' programs, as (value, least allowed, most allowed)."""
    reference, limits = np.load(folder / f"{case}.npz"), json.loads((folder / "tolerances.json").read_text())[case]
    shares = np.isclose(records[:, 6:7], reference["scales"]).mean(0)
    distance = np.abs(shares - reference["count_per_scale"] / reference["count"]).sum() / 2
    measures = {
        "count ratio": (len(records) / reference["count"], limits["count_ratio"][0], limits["count_ratio"][1]),
        "scale distance": (distance, 0, limits["scale_distance_max"]),
    }
    mean = records[:, INFO_SIZE:].mean(0)
    for name, least in limits["cosine_min"].items():
        measures[f"cosine {name}"] = np.corrcoef(mean[DESCRIPTORS[name]], reference[f"mean_{name}"])[0, 1], least, 1
    for name in HISTOGRAMS:
        error = relative_error(mean[DESCRIPTORS[name]], reference[f"mean_{name}"])
        measures[f"mean error {name}"] = error, 0, limits["relative_error_max"]

    pairs = []
    for info, theirs in zip(reference["sample_info"], reference["sample"].astype(np.float32), strict=True):
        rivals = records[(records[:, 0] == info[0]) & np.isclose(records[:, 6], info[6])]
        distances = np.linalg.norm(rivals[:, 1:3] - info[1:3], axis=1)
        if len(rivals) and distances.min() <= info[6]:
            pairs.append((rivals[distances.argmin(), INFO_SIZE:], theirs[INFO_SIZE:]))
    measures["paired"] = len(pairs) / len(reference["sample"]), 0.6, 1
    if case.endswith("_dt"):
        for name in HISTOGRAMS:
            errors = [relative_error(ours[DESCRIPTORS[name]], theirs[DESCRIPTORS[name]]) for ours, theirs in pairs]
            measures[f"pair error {name}"] = np.median(errors), 0, 0.08
    return measures


def relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def misses(measures: dict[str, tuple[float, float, float]]) -> list[str]:
    return [f"{name} {value:.3f}" for name, (value, least, most) in measures.items() if not least <= value <= most]


def action_accuracy(folder: Path, words: int, device: str) -> float:
    """Ridge regression on dt features of `<action>_<group>.mp4` clips; a group's codebooks come from the others."""
    paths = sorted(folder.glob("*.mp4"))
    actions, groups = np.array([path.stem.split("_") for path in paths]).T
    targets = actions[:, None] == np.unique(actions)
    clips = [list(read_frames(path)) for path in paths]
    samples = [trajectories.sample(clip, ["dt"], 10 * words, seed, device)["dt"] for seed, clip in enumerate(clips)]
    right = 0
    for group in np.unique(groups):
        train = groups != group
        pool = np.concatenate([samples[index] for index in np.flatnonzero(train)])
        codebooks = {"dt": trajectories.fit_codebooks(pool, words, 0, device)}
        features = np.array([trajectories.encode(clip, codebooks, device)["dt"] for clip in clips], float)
        features -= features[train].mean(0)
        gram = features @ features[train].T
        ridge = 0.1 * gram[train].diagonal().mean() * np.eye(train.sum())
        scores = gram[~train] @ np.linalg.solve(gram[train] + ridge, targets[train] - targets[train].mean(0))
        right += (scores.argmax(1) == targets[~train].argmax(1)).sum()
    return right / len(paths)


def moving_scene(frames: int, height: int, width: int, seed: int = 0) -> Iterator[np.ndarray]:
    """A swaying camera over texture, and an object that moves by itself. Nearly every track survives pruning."""
    noise = np.random.default_rng(seed).random((2, height // 4 + 16, width // 4 + 16, 3)) * 255
    scene, thing = (cv2.resize(n.astype(np.uint8), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC) for n in noise)
    for t in range(frames):
        top, left = round(30 + 25 * np.sin(t / 20)), round(30 + 25 * np.cos(t / 20))
        frame = scene[top : top + height, left : left + width].copy()
        top, left, side = height // 4, round(width * (1 + np.sin(t / 30)) / 4), min(height, width) // 2
        frame[top : top + side, left : left + side] = thing[:side, :side]
        yield frame


def write_clip(folder: Path, frames: int, height: int, width: int) -> Path:
    path = folder / f"{frames}_{width}x{height}.mp4"
    if not path.exists():
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
            stream.codec_context.height, stream.codec_context.width = height, width
            for frame in moving_scene(frames, height, width):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
    return path


@cache
def random_codebooks(kinds: Sequence[str]) -> dict[str, dict[str, np.ndarray]]:
    words = np.random.default_rng(0).random((WORDS, trajectories.DESCRIPTOR_SIZE), np.float32) / 3
    return {kind: {name: words[:, columns] for name, columns in DESCRIPTORS.items()} for kind in kinds}


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def reference(args: argparse.Namespace) -> Iterator[Line]:
    folder = args.data / "trajectories"
    for kind in KINDS:
        for clip in CLIPS:
            records = trajectories.export(read_frames(folder / f"{clip}.mp4"), kind, args.device)
            measures = compare(records, folder, f"{clip}_{kind}")
            cosine = min(value for name, (value, _, _) in measures.items() if name.startswith("cosine"))
            error = max(measures[f"mean error {name}"][0] for name in HISTOGRAMS)
            text = f"{clip} {kind}: count ratio {measures['count ratio'][0]:.3f}, least cosine {cosine:.3f}, "
            text += f"greatest error {error:.3f}, {measures['paired'][0]:.0%} paired"
            yield "; outside tolerance: ".join([text, *misses(measures)]), not misses(measures)


def actions(args: argparse.Namespace) -> Iterator[Line]:
    accuracy = action_accuracy(args.data / "weizmann" / "videos", 100, args.device)
    yield f"leave-one-group-out accuracy {accuracy:.1%}", accuracy >= 0.9


def agreement(args: argparse.Namespace) -> Iterator[Line]:
    """Long enough to wrap the GPU's ring of frames."""
    clip = list(moving_scene(300, 240, 320))
    samples = trajectories.sample(clip[:40], KINDS, 4000, 0)
    codebooks = {kind: trajectories.fit_codebooks(samples[kind], 100, 0) for kind in KINDS}
    expected, got = (trajectories.encode(clip, codebooks, device) for device in ("cpu", args.device))
    for kind in KINDS:
        moved = np.abs(got[kind] - expected[kind]).sum() / 2 / len(DESCRIPTORS)
        yield f"{kind}: {moved:.2%} of the histograms' mass differs from the CPU's", moved < 0.03


def core(args: argparse.Namespace) -> Iterator[Line]:
    """CPU time from decoded frames. Jobs alternate and the best round counts, because neighbours add noise."""
    if args.data:
        clips = [list(read_frames(args.data / "trajectories" / f"{clip}.mp4")) for clip in CLIPS]
    else:
        clips = [list(moving_scene(150, 240, 320))]
    greys = [[cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in clip] for clip in clips]

    def yardstick() -> None:
        flow: Any = None
        for a, b in chain.from_iterable(map(pairwise, greys)):
            cv2.calcOpticalFlowFarneback(a, b, flow, 0.5, 3, 15, 3, 5, 1.2, 0)

    def work(kinds: Sequence[str], encoded: bool) -> None:
        for clip in clips:
            if encoded:
                trajectories.encode(clip, random_codebooks(kinds))
            else:
                sum(1 for _ in trajectories.track(clip, kinds))

    cases = [(kinds, encoded) for encoded in (False, True) for kinds in (("dt",), ("idt",), KINDS)]
    jobs: list[Callable[[], None]] = [yardstick, *(partial(work, *case) for case in cases)]
    unit, *seconds = np.min([[timed(job, time.process_time) for job in jobs] for _ in range(3)], 0)
    frames = sum(map(len, clips))
    least_gain = 4 if args.data else 2  # in the generated clip nearly every track survives, which costs more
    yield f"yardstick on the {'reference' if args.data else 'generated'} clips: {frames / unit:.0f} frames/s", True
    for (kinds, encoded), spent in zip(cases, seconds, strict=True):
        text = f"{'+'.join(kinds)}{', encoded' * encoded}: {spent / unit:.2f} yardsticks, {frames / spent:.0f} frames/s"
        yield text, encoded or spent / unit <= AUTHORS_YARDSTICKS.get(kinds, np.inf) / least_gain


def decoded(args: argparse.Namespace) -> Iterator[Line]:
    """What one process can do on the device when others decode for it."""
    clip = list(moving_scene(450, 240, 320))
    for kinds in MIN_H100_RATE:
        work = partial(trajectories.encode, clip, random_codebooks(kinds), args.device)
        rate = len(clip) / min(timed(work) for _ in range(3))
        yield f"{'+'.join(kinds)} at 320x240, from frames in memory to features: {rate:.0f} frames/s", True


def encode_file(path: Path, kinds: Sequence[str], device: str) -> float:
    """Seconds of CPU time, which includes any compiling."""
    return timed(lambda: trajectories.encode(read_frames(path), random_codebooks(kinds), device), own_time)


def own_time() -> float:
    return sum(os.times()[:4])


def start_worker(path: Path, device: str, ready: Any) -> None:
    encode_file(path, KINDS, device)
    ready.wait()


def files(args: argparse.Namespace) -> Iterator[Line]:
    """Wall time from files to encoded features, with warm worker processes that each decode their own clips."""
    on_gpu = args.device.startswith("cuda")
    frames, clips_each = (450, 6) if on_gpu else (150, 2)
    usual = write_clip(args.scratch, frames, 240, 320)
    mixed = [write_clip(args.scratch, frames, *size) for size in MIXED_SIZES]
    single: dict[Sequence[str], float] = {}
    for workers in sorted({1, args.workers or (8 if on_gpu else 2)}):
        context = get_context("spawn")
        with ProcessPoolExecutor(
            workers, context, start_worker, (usual, args.device, context.Barrier(workers))
        ) as pool:

            def run(paths: list[Path], kinds: Sequence[str]) -> list[float]:
                return list(pool.map(encode_file, paths, repeat(kinds), repeat(args.device)))

            run([usual] * workers, KINDS)
            for kinds, least in MIN_H100_RATE.items():
                start = time.perf_counter()
                busy = sum(run([usual] * clips_each * workers, kinds))
                seconds = time.perf_counter() - start
                rate = frames * clips_each * workers / seconds
                gain = rate / single.setdefault(kinds, rate)
                text = f"{'+'.join(kinds)} at 320x240, {workers} worker(s): {rate:.0f} frames/s, {gain:.2f}x one worker"
                yield text + f", {busy / seconds:.2f} cores busy", not on_gpu or workers == 1 or rate >= least
            if workers == 1:
                # Compiling takes seconds, so it would stand out in the first pass over sizes not yet seen.
                first, second = sum(run(mixed, KINDS)), sum(run(mixed, KINDS))
                text = f"dt+idt at {len(mixed)} new sizes: {frames * len(mixed) / first:.0f} frames per CPU second, "
                yield text + f"{first / second:.2f}x the time of a second pass", first < 1.5 * second


def peak_memory(path: Path, frames: int) -> float:
    stream = islice(chain.from_iterable(map(read_frames, repeat(path))), frames)
    trajectories.encode(stream, random_codebooks(KINDS))
    # Unlike ru_maxrss, this starts afresh in a spawned process. Linux only.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def memory(args: argparse.Namespace) -> Iterator[Line]:
    path = write_clip(args.scratch, 150, 240, 320)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for frames in (300, args.long_frames):
            peak = pool.submit(peak_memory, path, frames).result()
            yield f"a CPU worker's peak with dt+idt after {frames} frames: {peak:.0f} MB", peak < 1000


def codebooks(args: argparse.Namespace) -> Iterator[Line]:
    clips = [moving_scene(100, 240, 320, seed) for seed in range(10)]
    samples = np.concatenate([trajectories.sample(clip, ["dt"], 25_000, 0, args.device)["dt"] for clip in clips])
    fit = partial(trajectories.fit_codebooks, samples, WORDS, 0, args.device)
    seconds = timed(fit, time.process_time if args.device == "cpu" else time.perf_counter)
    yield f"five codebooks of {WORDS} words from {len(samples)} trajectories: {seconds:.0f} s", True


def main() -> int:
    parts = {part.__name__: part for part in (reference, actions, agreement, core, decoded, files, memory, codebooks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: all that apply")
    parser.add_argument("--data", type=Path, help="a folder with trajectories/ and weizmann/videos/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, help="default: 2 on a CPU, 8 on a GPU")
    parser.add_argument("--long-frames", type=int, default=18_000, help="the long clip's length; default: ten minutes")
    args = parser.parse_args()
    need_data = set() if args.data else {"reference", "actions"}
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    if need_data.intersection(args.parts):
        parser.error("reference and actions need --data")
    left_out = need_data | ({"agreement", "decoded"} if args.device == "cpu" else {"core", "memory"})
    if need_data and not args.parts:
        print("reference and actions are skipped: they need --data")
    cv2.setNumThreads(1)
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        for name in args.parts or [name for name in parts if name not in left_out]:
            for text, acceptable in parts[name](args):
                print(f"{name:<10} {'ok  ' if acceptable else 'MISS'} {text}", flush=True)
                passed &= acceptable
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
