"""Divide a video at its cuts, and take each shot's frames from the same decoding."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

from vidcap.data.pyav_reader import PyAVReader
from vidcap.data.sharing import MAX_WAITING_BYTES
from vidcap.data.video import MARGIN, Clip, Fit, Picture, Sampling

SHORTEST, LONGEST = 0.5, 30.0  # seconds

_COMPARED = Fit(stretch=(96, 72))  # the size at which the detector sees frames
_FEWEST_HELD = 16
_SAME_LEVELS, _REPEAT_SECONDS = 1.0, 0.09  # a frame that differs this little, this soon after another, repeats it


class _Frame(NamedTuple):
    time: float
    picture: Picture
    cut: float  # how much it differs from the frame before, if it begins a shot, and otherwise 0


def shots(samplings: Sequence[Sampling], path: Path) -> Iterator[tuple[Clip, bool]]:
    """Each shot with its frames for these samplings, and whether it is the last.

    Of two cuts that are under `SHORTEST` apart, the stronger stays. A shot of over `LONGEST` gives up parts of half
    that length.
    """
    with closing(PyAVReader(path, _COMPARED.size, *(each.fit.size for each in samplings))) as reader:
        room = max(_FEWEST_HELD, MAX_WAITING_BYTES // reader.frame_bytes) if samplings else _FEWEST_HELD
        held: list[_Frame] = []
        start, cut = 0.0, None  # a cut waits until the shot after it is long enough

        def close(end: float) -> Clip:
            nonlocal start
            clip = Clip(path, start=round(start, 3), end=round(end, 3))
            frames = {each: _sampled(held, clip, each, lane) for lane, each in enumerate(samplings, 1)}
            del held[: _on_screen(held, end)]
            start = end
            return replace(clip, sampled=frames)

        def settled(now: float) -> Iterator[tuple[Clip, bool]]:
            nonlocal cut
            while (cut.time if cut else now) - start > LONGEST + MARGIN:
                yield close(start + LONGEST / 2), False
            if cut and now - cut.time >= SHORTEST - MARGIN:
                ended, cut = cut, None
                yield close(ended.time), False
                yield from settled(now)

        for frame in _with_cuts(reader):
            held.append(frame)
            yield from settled(frame.time)
            if frame.cut > (cut.cut if cut else 0) and frame.time - start >= SHORTEST - MARGIN:
                cut = frame
            if len(held) > room:
                _thin(held, keep=cut)
        yield from settled(reader.reached)
        yield close(reader.reached), True


def _with_cuts(reader: PyAVReader) -> Iterator[_Frame]:
    """The detector judges a frame by the change around it, so only after it has seen the next few.

    It is not shown repeated frames. Where a low frame rate was raised, each new picture would look like a cut.
    """
    detector, before, numbers = AdaptiveDetector(min_scene_len=0), None, count()
    waiting = deque[list[_Frame]]()  # frames that it has seen, each with its repeats
    for time, picture in reader.pictures():
        small = cv2.cvtColor(picture(0, 0), cv2.COLOR_RGB2BGR)
        change, before = 0 if before is None else cv2.norm(small, before, cv2.NORM_L1) / small.size, small
        if waiting and change < _SAME_LEVELS and time - waiting[-1][0].time < _REPEAT_SECONDS:
            waiting[-1].append(_Frame(time, picture, 0))
            continue
        waiting.append([_Frame(time, picture, change)])
        found = detector.process_frame(FrameTimecode(next(numbers), 25.0), small)  # it needs no true rate
        if len(waiting) > detector.event_buffer_length:
            judged, *repeats = waiting.popleft()
            yield from (judged if found else judged._replace(cut=0), *repeats)
    yield from (frame._replace(cut=0) for frames in waiting for frame in frames)


def _on_screen(held: list[_Frame], time: float) -> int:
    return max(0, bisect_right(held, time + MARGIN, key=lambda frame: frame.time) - 1)


def _sampled(held: list[_Frame], clip: Clip, sampling: Sampling, lane: int) -> list[np.ndarray]:
    assert clip.end is not None
    shown = (held[_on_screen(held, clip.start + offset)] for offset in sampling.offsets(clip.end - clip.start))
    return [sampling.fit.cut(frame.picture(lane, round(1000 * clip.start))) for frame in shown]


def _thin(held: list[_Frame], keep: _Frame | None) -> None:
    """Let go of the frame whose loss leaves the shortest gap."""
    spare = (at for at in range(1, len(held) - 1) if held[at] is not keep)
    del held[min(spare, key=lambda at: held[at + 1].time - held[at - 1].time)]
