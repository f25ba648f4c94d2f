"""What the spans of a long video cost to decode, beside the video as one clip. Times are CPU seconds."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import av
import psutil

from benchmarks.harness import Options
from benchmarks.inputs import write_video
from vidcap.data.clip_tasks import clip_streams
from vidcap.data.video import Clip, Fit, Sampling, check, sample_together
from vidcap.features.sampling import chunks

CONTAINERS = {"MP4": ("a.mp4", {}), "FLV": ("a.flv", {}), "MKV with no index": ("a.mkv", {"live": "1"})}
FRAMES_EACH, FIT = 8, Fit(scale=224, crop=224)


def measure(options: Options) -> None:
    minutes = 60 if options.large else 6
    minute = write_video(options.scratch / "minute.mp4", 160, 120, 1800, seed=0)
    sampled(FRAMES_EACH, [Clip(minute)])  # which starts a worker
    for title, (name, muxing) in CONTAINERS.items():
        path, starts = repeated(minute, minutes, options.scratch / name, muxing), range(0, 60 * minutes, 10)
        decoding = cpu_seconds(partial(check, Clip(path)))
        whole = cpu_seconds(partial(sampled, FRAMES_EACH * len(starts), [Clip(path)]))
        print(f"  {title}, {minutes} minutes: decoding every frame {decoding:.1f} s; sampled as one clip {whole:.1f} s")
        for length in (10, 30):
            spans = [Clip(path, start=start, end=start + length) for start in starts]
            seconds = cpu_seconds(partial(sampled, FRAMES_EACH, spans))
            print(
                f"    as {len(spans)} spans of {length} s: {seconds:.1f} s, which is {seconds / whole:.2f}x the one "
                f"clip and {seconds / decoding:.2f}x the decoding",
                flush=True,
            )


def repeated(source: Path, minutes: int, path: Path, muxing: dict[str, str]) -> Path:
    """A video of one minute, played over and over without encoding it again."""
    with av.open(path, "w", options=muxing) as target:
        for minute in range(minutes):
            with av.open(source) as container:
                stream = container.streams.video[0]
                copy = target.streams.video[0] if minute else target.add_stream_from_template(stream)
                for packet in (packet for packet in container.demux(stream) if packet.size):
                    shift = int(60 * minute / stream.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, copy
                    target.mux(packet)
    return path


def sampled(frames: int, clips: Iterable[Clip]) -> None:
    """Fetch frames from the workers, as a feature does for its network."""
    decode = partial(chunks, partial(sample_together, samplings=[Sampling(FIT, frames)]))
    for stream in clip_streams([(decode, clip) for clip in clips]):
        assert sum(len(chunk) for _, chunk in stream) == frames


def cpu_seconds(work: Callable[[], object]) -> float:
    def used() -> float:
        process = psutil.Process()
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))

    before = used()
    work()
    return used() - before
