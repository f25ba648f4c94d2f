"""Open a video file safely, find its video stream, and tell whether the file is whole."""

import errno
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from vidcap.data import limits
from vidcap.errors import ClipError, TransientError

# Only formats that hold their own data. FFmpeg's playlists and scripts would read other files and URLs.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,rm,mxf,dv,ivf,nut,yuv4mpegpipe,h264,hevc,m4v,mpegvideo,gif,apng,"
    "mjpeg,jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,tiff_pipe"
)
_WHOLE = 0.9  # good files reach 0.98 or more of their declared duration
_SLACK_SECONDS = 0.2
_SHORT_SECONDS, _SHORT_FRAMES, _SHORT_PIXELS = 60, 1000, 300 * 1920 * 1080
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # these say nothing about the file
# Tags need not be UTF-8. PyAV 19 accepts any bytes, and PyAV 18 has to be told.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class Container:
    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            try:
                limits.check_video_file(path)
                # By descriptor, so that FFmpeg sees content only, and never takes a name for a protocol or a pattern.
                file = stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
                options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
                self.input = stack.enter_context(av.open(file, mode="r", container_options=options, **_ANY_TAGS))
            except av.FFmpegError as error:
                raise ClipError(_diagnose(path, error)) from error
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    raise
                raise TransientError(f"cannot be read: {error.strerror}") from error
            self.format = self.input.format.name.split(",")[0]
            self.stream = self._video_stream()
            self.stream.codec_context.thread_count = 1  # parallelism comes from worker processes
            self.step = 1 / float(self.stream.guessed_rate or self.stream.average_rate or 25)
            self.declared = self._declared()
            self._file_declared = 0.0 if self.declared else (self.input.duration or 0) / av.time_base
            self._reached = 0.0
            self.pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
            self.size = self.stream.codec_context.width, self.stream.codec_context.height
            if all(self.size):
                limits.check_frame_size(*self.size)
            limits.check_duration(self.declared or self._file_declared)
            self.close = stack.pop_all().close

    def _video_stream(self) -> av.VideoStream:
        videos = [stream for stream in self.input.streams.video if not stream.disposition & Disposition.attached_pic]
        if not videos:
            raise ClipError("no video stream")
        best = self.input.streams.best("video")
        video = next((stream for stream in videos if best and stream.index == best.index), videos[0])
        if video.codec_context is None:
            raise ClipError("its video codec is not one that FFmpeg decodes")
        return video

    def _declared(self) -> float:
        """The stream's own duration, or 0 where the file states none; the container's may be that of longer sound."""
        stream, tick = self.stream, float(self.stream.time_base or 0)
        if self.format == "avi" and 0 < stream.frames < 2**30:  # FFmpeg shrinks `duration` to what is left of the file
            return stream.frames * tick
        if self.format != "matroska":
            return (stream.duration or 0) * tick
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            end = int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3])
            return max(0.0, end - (stream.start_time or 0) * tick)
        return 0.0

    def packets(self) -> Iterator[av.Packet]:
        """The video stream's packets from the present position, ending with the empty one that drains the decoder."""
        try:
            for packet in self.input.demux(self.stream) if self.declared else self.input.demux():
                if packet.pts is not None and packet.time_base:
                    self._reached = max(self._reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index == self.stream.index:
                    yield packet
        except av.FFmpegError as error:
            raise ClipError(f"damaged: {error.strerror}") from error
        except OSError as error:
            raise TransientError(f"cannot be read: {error.strerror}") from error

    def packets_from(self, seconds: float) -> Iterator[av.Packet]:
        """The packets from a key frame near this time on the file's clock; none if the seek fails."""
        try:
            self.input.seek(int(seconds / float(self.stream.time_base or 1)), stream=self.stream)
        except av.FFmpegError:
            return iter(())
        return dropwhile(lambda packet: not packet.is_keyframe, self.packets())

    def check_whole(self, seconds: float) -> None:
        """Call at the end of the packets, with the span of the video that was found."""
        found, declared = (seconds, self.declared) if self.declared else (self._reached, self._file_declared)
        if found < _WHOLE * declared and declared - found > max(_SLACK_SECONDS, 2 * self.step):
            raise ClipError(f"cut short: {found:.1f} of its {declared:.1f} seconds are there")


def is_long(path: Path) -> bool:
    """Whether a video has much to decode. Only its first packets are read, and none is decoded."""
    with closing(Container(path)) as container:
        most = min(_SHORT_FRAMES, _SHORT_PIXELS // max(1, math.prod(container.size)))
        return container.declared > _SHORT_SECONDS or sum(1 for _ in islice(container.packets(), most)) == most


def _diagnose(path: Path, error: av.FFmpegError) -> str:
    with path.open("rb") as file:
        head = file.read(64)
    if head.lstrip().startswith(b"<"):
        return "not a video: it holds a web page or other markup"
    if head[4:8] == b"ftyp":
        return "cut short or damaged: the MP4 index (moov) is missing or unreadable"
    return f"not a video in a supported format ({error.strerror})"
