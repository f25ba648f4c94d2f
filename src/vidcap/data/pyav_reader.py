"""The default decoder."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType

from vidcap.data import limits
from vidcap.data.container import Container
from vidcap.data.display import Converter, Size
from vidcap.data.skipping import needed
from vidcap.data.workers import heartbeat
from vidcap.errors import ClipError

_TRUSTED_SECONDS = 120  # in a longer file, a few frames' error in the stated duration is not worth a scan
_SEEK_SECONDS = 15.0  # nearer than this, reading on is about as fast
# How far before the wanted time to aim: frames just before a key frame may depend on it, and MPEG's own containers
# have no index of key frames. In the containers not listed, times cannot be trusted after a seek.
_SEEK_MARGINS = {"mov": 1.0, "matroska": 1.0, "avi": 1.0, "mpegts": 11.0}
_EXACT_TIMES = ("mov", "matroska", "flv")  # these give each packet its frame's time, and mark the key frames
_MAX_UNDECODABLE = 0.1  # of the packets; players, too, go on past a glitch

Timed = tuple[float, float, av.VideoFrame]


@dataclass
class _ShortcutFailed(Exception):
    """A shortcut went wrong, so the rest must come from a new reader that decodes every packet that it reads."""

    may_seek: bool


class PyAVReader:
    def __init__(self, path: Path, *sizes: Size) -> None:
        self._path, self._converters = path, [Converter(size) for size in sizes]
        self._container = Container(path)
        self._packets = self._undecodable = 0
        self._may_seek, self._may_skip = True, self._container.format in _EXACT_TIMES
        self._origin: float | None = None  # the first frame's time on the file's clock
        self._sought: float | None = None  # after a jump, the time that the next frame must not be past
        self.close = self._container.close
        self.wanted = 0.0
        self.reached = 0.0  # the end of the last picture that it gave
        self.frame_bytes = 2 * math.prod(self._container.size) or 2**22  # roughly, as decoded

    @cached_property
    def duration(self) -> float:
        container = self._container
        if container.declared and (container.format != "mov" or container.declared > _TRUSTED_SECONDS):
            return container.declared
        with closing(PyAVReader(self._path)) as scan:
            if not container.declared:
                scan.wanted = math.inf  # where frames can be skipped, only the first and the last few are decoded
                return max(end for _, end, _ in scan._frames())
            # An MP4 counts decoding time, which falls short of display time when the frame rate drops.
            last = max((packet.pts or 0 for packet in scan._container.packets()), default=0)
            seconds = float((last - (container.stream.start_time or 0)) * (container.stream.time_base or 0))
            return container.declared if seconds < container.declared else seconds + container.step

    def pictures(self) -> Iterator[tuple[float, Callable[[int, int], np.ndarray]]]:
        for start, end, frame in self._frames():
            self.reached = end
            yield start, partial(self._rgb, frame)

    def _frames(self) -> Iterator[Timed]:
        """Each frame with its start and end, in seconds from the first."""
        given = -math.inf
        try:
            for timed in self._with_shortcuts():
                given = timed[0]
                yield timed
        except _ShortcutFailed as failure:
            with closing(PyAVReader(self._path)) as again:
                again._may_seek, again._may_skip = failure.may_seek, False
                for timed in again._frames():
                    if timed[0] > given:
                        yield timed
                    again.wanted = self.wanted

    def _with_shortcuts(self) -> Iterator[Timed]:
        container = self._container
        tick, timed = float(container.stream.time_base or 0), container.format != "avi"  # AVI has no display times
        margin = _SEEK_MARGINS.get(container.format) if container.declared else None
        start = end = aimed = 0.0  # `aimed` is where the last seek went, so that one is not repeated
        frames = self._decode(container.packets())
        while (frame := next(frames, None)) is not None:
            stamp, in_order = frame.pts if timed else frame.dts, True
            if self._origin is None:
                self._origin = (stamp or 0) * tick
            elif stamp is not None and (self._sought is not None or stamp * tick - self._origin > start):
                start = stamp * tick - self._origin
            else:
                start, in_order = end, False
            if self._sought is not None and (stamp is None or start > self._sought):
                break
            if self._sought is not None and container.format in _EXACT_TIMES and frame.pict_type != PictureType.I:
                raise _ShortcutFailed(may_seek=False)  # a live stream's key frame may only begin to refresh the picture
            self._sought = None
            if self._may_skip and self.wanted and (self._undecodable or frame.is_corrupt or not in_order):
                raise _ShortcutFailed(may_seek=True)  # what was skipped matters after all
            end = start + (frame.duration * tick if frame.duration and timed else container.step)
            limits.check_duration(start)
            yield start, end, frame
            if margin and self._may_seek and self.wanted - max(start, aimed) > _SEEK_SECONDS:
                aimed = self._sought = self.wanted
                frames = self._decode(container.packets_from(self._origin + aimed - margin))
        if self._sought is not None:  # past the wanted frame, or at nothing: only reading it all can tell what is there
            raise _ShortcutFailed(may_seek=False)
        if self._may_skip and self.wanted and self._undecodable:
            raise _ShortcutFailed(may_seek=True)
        if self._origin is None:
            raise ClipError("no frame could be decoded")
        container.check_whole(end)
        if self._undecodable > max(1, _MAX_UNDECODABLE * self._packets):
            raise ClipError(f"damaged: {self._undecodable} of {self._packets} packets cannot be decoded")

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        stream, counted = self._container.stream, self._counted(packets)
        for packet in needed(counted, stream.codec_context, self._wanted_ticks) if self._may_skip else counted:
            if packet is None:
                self._sought = self.wanted
                continue
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                self._undecodable += 1

    def _counted(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        for packet in packets:
            self._packets += 1
            heartbeat()
            yield packet

    def _wanted_ticks(self) -> float:
        if self._origin is None:
            return -math.inf
        return (self._origin + self.wanted - 1e-6) / float(self._container.stream.time_base or 1)

    def _rgb(self, frame: av.VideoFrame, lane: int, span: int) -> np.ndarray:
        return self._converters[lane].rgb(frame, self._container.pixel_aspect, span)
