"""The default decoder."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from vidcap.data import limits
from vidcap.data.container import Container
from vidcap.data.workers import heartbeat
from vidcap.errors import ClipError

_INDEXED = ("mov", "matroska")  # seeking in other containers is approximate
_TRUSTED_SECONDS = 120  # in a longer file, a few frames' error in the stated duration is not worth a scan
_SEEK_SECONDS = 15.0  # nearer than this, decoding on is about as fast as starting again at a key frame
_SEEK_MARGIN_SECONDS = 1.0  # frames just before a key frame may depend on it
_MAX_UNDECODABLE = 0.1  # of the packets; players, too, go on past a glitch


class PyAVReader:
    def __init__(self, path: Path, size: Callable[[int, int], tuple[int, int]]) -> None:
        self._path, self._size_for = path, size
        self._container = Container(path)
        self._reformatter = VideoReformatter()
        self._size: tuple[int, int] | None = None
        self.close = self._container.close
        self.wanted = 0.0

    @cached_property
    def duration(self) -> float:
        container = self._container
        if container.declared and (container.format != "mov" or container.declared > _TRUSTED_SECONDS):
            return container.declared
        with closing(PyAVReader(self._path, self._size_for)) as scan:
            if not container.declared:
                return max(end for _, end, _ in scan._frames())
            # An MP4 counts decoding time, which falls short of display time when the frame rate drops.
            last = max((packet.pts or 0 for packet in scan._container.packets()), default=0)
            seconds = float((last - (container.stream.start_time or 0)) * (container.stream.time_base or 0))
            return container.declared if seconds < container.declared else seconds + container.step

    def pictures(self) -> Iterator[tuple[float, Callable[[], np.ndarray]]]:
        for start, _, frame in self._frames():
            yield start, partial(self._rgb, frame)

    def _frames(self) -> Iterator[tuple[float, float, av.VideoFrame]]:
        """Each frame with its start and end, in seconds from the first."""
        container = self._container
        tick = float(container.stream.time_base or 0)
        origin: float | None = None
        start = end = sought = 0.0
        packets = undecodable = 0
        source = container.packets()
        while (packet := next(source, None)) is not None:
            heartbeat()
            packets += 1
            try:
                frames = container.stream.decode(packet)
            except av.FFmpegError:
                undecodable += 1
                continue
            for frame in frames:
                stamp = frame.dts if container.format == "avi" else frame.pts  # AVI stores no display times
                if origin is None:
                    origin = (stamp or 0) * tick
                elif stamp is None or (not sought and stamp * tick - origin <= start):
                    start = end
                else:
                    start = stamp * tick - origin
                end = start + (
                    frame.duration * tick if frame.duration and container.format != "avi" else container.step
                )
                limits.check_duration(start)
                yield start, end, frame
            far = self.wanted - max(start, sought) > _SEEK_SECONDS
            if far and packet.size and origin is not None and container.format in _INDEXED and container.declared:
                sought = self.wanted
                try:
                    container.input.seek(int((origin + sought - _SEEK_MARGIN_SECONDS) / tick), stream=container.stream)
                except av.FFmpegError as error:
                    raise ClipError(f"cut short or damaged: nothing is there at {sought:.1f} seconds") from error
                source = container.packets()
        if origin is None:
            raise ClipError("no frame could be decoded")
        container.check_whole(end)
        if undecodable > max(1, _MAX_UNDECODABLE * packets):
            raise ClipError(f"damaged: {undecodable} of {packets} packets cannot be decoded")

    def _rgb(self, frame: av.VideoFrame) -> np.ndarray:
        turns = round(frame.rotation / 90) % 4
        order = -1 if turns % 2 else 1
        if self._size is None:  # from the first frame, so that a stream that changes size gives one shape
            shown = round(frame.width * (self._container.stream.sample_aspect_ratio or 1)), frame.height
            limits.check_frame_size(*shown)
            self._size = self._size_for(*shown[::order])
        width, height = self._size[::order]
        try:
            rgb = self._reformatter.reformat(frame, width, height, "rgb24", interpolation="BICUBIC", threads=1)
        except av.FFmpegError as error:
            raise ClipError(f"its pixel format {frame.format.name} cannot be converted: {error.strerror}") from error
        return np.rot90(rgb.to_ndarray(), turns)
