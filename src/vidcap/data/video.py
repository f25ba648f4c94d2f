"""Frames as a player shows them: upright, with square pixels, chosen by time."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from itertools import chain, count, repeat, takewhile, tee
from pathlib import Path
from typing import Protocol

import numpy as np

from vidcap.data.sharing import Decoding, Frame, SharedDecoding
from vidcap.errors import ClipError
from vidcap.storage import digest

VERSION = 2  # goes up when any file would give other frames or another verdict

# This many seconds keep a time that falls exactly on a frame from depending on the container's clock.
MARGIN = 1e-3


@dataclass(frozen=True)
class Clip:
    """A video file, or the part of it from `start` to `end` seconds."""

    path: Path
    decoder: str = "pyav"
    start: float = 0.0
    end: float | None = None
    # In a worker, the decoding that it shares with other spans of its video, and its index among them.
    shared: tuple[SharedDecoding, int] | None = field(default=None, compare=False, repr=False)
    # Frames that were taken while its video was decoded for another purpose. If there are any, it needs no others.
    sampled: Mapping["Sampling", list[np.ndarray]] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).absolute())  # a worker may have started in another folder

    def __str__(self) -> str:
        if self.end is None:
            return f"{self.path} from {self.start:g} s" if self.start else str(self.path)
        return f"{self.path} from {self.start:g} to {self.end:g} s"

    def content_hash(self, file_hash: str) -> str:
        """What its features are cached under. For a whole video, that is the hash of its file."""
        return (
            digest([file_hash, float(self.start), self.end and float(self.end)])
            if self.start or self.end
            else file_hash
        )


@dataclass(frozen=True)
class Fit:
    """How to size frames: scale the short side to `scale`, or all to `stretch`; then cut a centred square."""

    scale: int | None = None
    stretch: tuple[int, int] | None = None  # width, height
    crop: int | None = None
    shrink_only: bool = False

    def size(self, width: int, height: int) -> tuple[int, int]:
        if self.stretch:
            return self.stretch
        short = min(width, height)
        if self.scale is None or (self.shrink_only and short <= self.scale):
            return width, height
        return round(width * self.scale / short), round(height * self.scale / short)

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        if self.crop:
            top, left = (pixels.shape[0] - self.crop) // 2, (pixels.shape[1] - self.crop) // 2
            pixels = pixels[top : top + self.crop, left : left + self.crop]
        return np.ascontiguousarray(pixels)


AS_SHOWN = Fit()


@dataclass(frozen=True)
class Sampling:
    """The frames on screen at the middles of `frames` equal spans, or else of spans of 1/`fps` seconds."""

    fit: Fit
    frames: int | None = None
    fps: float = 1.0

    def offsets(self, seconds: float) -> Iterable[float]:
        if self.frames or seconds * self.fps <= 1:
            return [(index + 0.5) * seconds / (self.frames or 1) for index in range(self.frames or 1)]
        return takewhile(lambda offset: offset < seconds, ((index + 0.5) / self.fps for index in count()))


# A decoded frame. Its costly conversion to RGB waits until it is called, with the index of one of the reader's sizes
# and that of the span which it is for.
Picture = Callable[[int, int], np.ndarray]


class Reader(Protocol):
    wanted: float  # the reader may skip frames that are no longer on screen at this time

    @property
    def duration(self) -> float: ...

    def pictures(self) -> Iterator[tuple[float, Picture]]:
        """Frames in display order with their start times. Raises ClipError at the end of a file that is cut short."""

    def close(self) -> None: ...


def _open(clip: Clip, *fits: Fit) -> "closing[Reader]":
    if clip.decoder == "decord":
        from vidcap.data.decord_reader import DecordReader

        (fit,) = fits  # it scales as it decodes
        return closing(DecordReader(clip.path, fit.size))
    from vidcap.data.pyav_reader import PyAVReader

    return closing(PyAVReader(clip.path, *(fit.size for fit in fits)))


def duration(clip: Clip) -> float:
    with _open(clip, AS_SHOWN) as reader:
        return reader.duration


def spans(path: Path, seconds: float, length: float) -> list[Clip]:
    """Consecutive parts of a video. A remainder of under a quarter of `length` joins the last."""
    parts = max(1, math.ceil(seconds / length - 0.25))
    return [Clip(path, start=at * length, end=None if at == parts - 1 else (at + 1) * length) for at in range(parts)]


@dataclass(frozen=True)
class Survey:
    frames: int
    seconds: float
    thumbnails: np.ndarray  # (count, side, side, 3), evenly spaced in time


def check(clip: Clip, thumbnails: int = 1, side: int = 32) -> Survey:
    """Decode every frame of a file. Raises ClipError with the reason why it cannot be used."""
    fit = Fit(stretch=(side, side))
    with _open(clip, fit) as reader:
        times = deque(Sampling(fit, thumbnails).offsets(reader.duration))
        frames, shown, taken = 0, None, []
        for time, picture in chain(reader.pictures(), [(math.inf, None)]):
            if shown and times and time > times[0]:
                pixels = shown(0, 0)
                while times and time > times[0]:
                    times.popleft()
                    taken.append(pixels)
            frames, shown = frames + bool(picture), picture
        return Survey(frames, reader.duration, np.stack(taken))


def timed_frames(clip: Clip, fit: Fit) -> Iterator[tuple[float, Callable[[], np.ndarray]]]:
    """Every frame's start, as a share of the file's duration, with the call that gives its pixels."""
    with _open(clip, fit) as reader:
        for time, picture in reader.pictures():
            yield time / reader.duration, partial(picture, 0, 0)


def read_frames(clip: Clip | Path | str, fit: Fit = AS_SHOWN) -> Iterator[np.ndarray]:
    """Every frame, as (height, width, 3) uint8 RGB. A span within which no frame starts gives the one on screen."""
    for _, pixels in _frames_of(clip if isinstance(clip, Clip) else Clip(Path(clip)), _every_frame, fit):
        yield pixels


def sample_frames(clip: Clip, fit: Fit, frames: int | None = None, fps: float = 1.0) -> Iterator[np.ndarray]:
    for _, pixels in sample_together(clip, [Sampling(fit, frames, fps)]):
        yield pixels


def sample_together(clip: Clip, samplings: Sequence[Sampling]) -> Iterator[tuple[int, np.ndarray]]:
    """The frames of several samplings from one decoding, each with its sampling's index."""
    if clip.sampled:
        return ((lane, frame) for lane, each in enumerate(samplings) for frame in clip.sampled[each])
    return _frames_of(clip, _sampled_frames, tuple(samplings))


def _frames_of(clip: Clip, decode: Callable[..., Decoding], settings: Hashable) -> Iterator[tuple[int, np.ndarray]]:
    with closing(SharedDecoding([clip])) as alone:
        shared, at = clip.shared or (alone, 0)
        yield from shared.frames(at, decode, settings)


def _frame(picture: Picture, fit: Fit, span: int, lane: int = 0) -> Frame:
    return Frame(span, lane, lambda: fit.cut(picture(lane, span)))


def _every_frame(clips: Sequence[Clip], fit: Fit) -> Decoding:
    waiting = deque(sorted(range(len(clips)), key=lambda span: clips[span].start))
    started: dict[int, bool] = {}  # the spans under way, and whether each has had a frame
    with _open(clips[0], fit) as reader:
        reader.wanted, before = clips[waiting[0]].start, None
        for time, picture in chain(reader.pictures(), [(math.inf, None)]):
            while waiting and clips[waiting[0]].start <= time + MARGIN:
                started[waiting.popleft()] = False
            for span in list(started):
                if picture and ((end := clips[span].end) is None or time + MARGIN < end):
                    started[span] = True
                    yield _frame(picture, fit, span)
                    continue
                if not started.pop(span) and (shown := before or picture):
                    yield _frame(shown, fit, span)
                yield Frame(span)
            if not started:
                if not waiting:
                    return
                reader.wanted = clips[waiting[0]].start
            before = picture


def _sampled_frames(clips: Sequence[Clip], samplings: Sequence[Sampling]) -> Decoding:
    with _open(clips[0], *(each.fit for each in samplings)) as reader:

        def moments(span: int) -> Iterator[tuple[float, int, int]]:
            """The span's times, each with the span and a lane. The last comes again without a lane, as its end."""
            clip = clips[span]
            seconds = (reader.duration if clip.end is None else min(clip.end, reader.duration)) - clip.start
            for offset, lane in merge(*(zip(each.offsets(seconds), repeat(at)) for at, each in enumerate(samplings))):
                yield clip.start + offset, span, lane
            if clip.end is not None:
                yield clip.start + offset, span, len(samplings)

        times, owners = tee(merge(*map(moments, range(len(clips)))))
        open_ended = [span for span, clip in enumerate(clips) if clip.end is None]
        pictures = _on_screen(reader, (time for time, _, _ in times), to_the_end=bool(open_ended))
        for picture, (_, span, lane) in zip(pictures, owners, strict=True):
            yield _frame(picture, samplings[lane].fit, span, lane) if lane < len(samplings) else Frame(span)
        yield from map(Frame, open_ended)


def _on_screen(reader: Reader, times: Iterator[float], to_the_end: bool) -> Iterator[Picture]:
    target: float | None = next(times)
    reader.wanted = target or 0.0
    shown = None
    for time, picture in reader.pictures():
        while shown and target is not None and time > target + MARGIN:
            yield shown
            target = next(times, None)
        if target is None and not to_the_end:
            return
        reader.wanted = reader.duration if target is None else target  # only the end shows that a file is whole
        shown = picture
    if shown is None:
        raise ClipError("no frame could be decoded")
    while target is not None:
        yield shown
        target = next(times, None)
