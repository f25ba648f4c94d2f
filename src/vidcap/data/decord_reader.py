"""The second decoder. decord gives wrong frames for some files without a word, so it reads only kinds shown right."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from vidcap.data import colour
from vidcap.data.container import Container
from vidcap.data.display import Orientation, check_matrix
from vidcap.data.workers import heartbeat
from vidcap.errors import ClipError, VidcapError

SUPPORTED = {("mov", "h264"), ("mov", "hevc"), ("matroska", "h264"), ("matroska", "vp8"), ("matroska", "vp9")}
_MAX_DECODED_BYTES = 2**30  # decord decodes ahead without a bound
_FAMILIAR = {"mov": "MP4/MOV", "matroska": "MKV/WebM"}


def _refusal(what: str) -> ClipError:
    return ClipError(f"decord does not read {what} reliably; use decoder=pyav")


class DecordReader:
    def __init__(self, path: Path, size: Callable[[int, int], tuple[int, int]]) -> None:
        self._path = path.absolute()
        self.wanted = 0.0
        with closing(Container(path)) as container:
            stream = container.stream
            codec = stream.codec_context.codec.canonical_name
            if (container.format, codec) not in SUPPORTED:
                raise _refusal(f"{codec} in {_FAMILIAR.get(container.format, container.format)}")
            if len(container.input.streams.video) > 1:
                raise _refusal("files with a cover picture or several video streams")
            self._times, seconds, first = _timeline(container)
            _check_picture(first)
            self._untagged_hd = colour.is_untagged_hd(first.colorspace, first.width, first.height)
            container.check_whole(seconds)
            self.duration = (
                container.declared if self._times[-1] < container.declared else self._times[-1] + container.step
            )
            self._size = size(round(first.width * container.pixel_aspect), first.height)
        if len(self._times) * self._size[0] * self._size[1] * 3 > _MAX_DECODED_BYTES:
            raise _refusal("clips that decode to more than 1 GiB")

    def pictures(self) -> Iterator[tuple[float, Callable[[int, int], np.ndarray]]]:
        try:
            import decord
        except ImportError as error:
            raise VidcapError("decord is not installed; it has no wheels for Arm. Use decoder=pyav.") from error
        try:
            reader = decord.VideoReader(str(self._path), width=self._size[0], height=self._size[1], num_threads=1)
            if len(reader) != len(self._times):
                raise _refusal("this file, whose frames it miscounts,")
            for time in self._times:
                heartbeat()
                yield time, partial(_pixels, reader.next(), self._untagged_hd)
        except (decord.DECORDError, RuntimeError) as error:
            raise ClipError(f"decord failed on it: {str(error).strip().splitlines()[0]}") from error

    def close(self) -> None:
        """decord's reader lives only while `pictures` runs."""


def _pixels(frame: Any, untagged_hd: bool, _lane: int, _span: int) -> np.ndarray:
    pixels: np.ndarray = frame.asnumpy()
    if untagged_hd:
        pixels = (pixels @ colour.BT601_TO_BT709.T).round().clip(0, 255).astype(np.uint8)
    return pixels


def _timeline(container: Container) -> tuple[list[float], float, av.VideoFrame]:
    """Frame times and the video's span, from the packets, and the first frame, which alone is decoded."""
    tick = float(container.stream.time_base or 0)
    spans = []
    first: list[av.VideoFrame] = []
    for packet in container.packets():
        if packet.is_discard:
            raise _refusal("files that were cut without re-encoding")
        if packet.pts is not None:
            spans.append((packet.pts * tick, (packet.duration or 0) * tick or container.step))
        try:
            first = first or container.stream.decode(packet)
        except av.FFmpegError as error:
            raise ClipError(f"damaged: {error.strerror}") from error
    if not first or not spans:
        raise ClipError("no frame could be decoded")
    spans.sort()
    return [start - spans[0][0] for start, _ in spans], sum(spans[-1]) - spans[0][0], first[0]


def _check_picture(frame: av.VideoFrame) -> None:
    check_matrix(frame)
    if Orientation.of(frame) != Orientation():
        raise _refusal("rotated or mirrored video")
    if frame.interlaced_frame:
        raise _refusal("interlaced video")
    if colour.needs_mapping(frame.color_trc, frame.color_primaries):
        raise _refusal("HDR or wide-gamut video")
    if frame.width % 2 or frame.height % 2:
        raise _refusal("frames of an odd size")
