"""From a decoded frame to the RGB picture that a player shows: deinterlaced, scaled, in SDR and upright."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type
from av.video.reformatter import Colorspace, VideoReformatter

from vidcap.data import colour, limits
from vidcap.data.container import Container
from vidcap.errors import ClipError

Size = Callable[[int, int], tuple[int, int]]  # from the width and height as shown


@dataclass(frozen=True)
class Orientation:
    """One of the eight ways to turn and mirror a picture."""

    transposed: bool = False
    right: int = 1  # -1 reverses the columns, after transposing
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
            return cls()
        # A stored point (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        transposed = abs(b) + abs(c) > abs(a) + abs(d)
        right, down = (c, b) if transposed else (a, d)
        return cls(transposed, -1 if right < 0 else 1, -1 if down < 0 else 1)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.down, :: self.right]


def is_shown_as_stored(path: Path) -> bool:
    """Whether a video's first frame needs no more than turning and scaling."""
    with closing(Container(path)) as container:
        try:
            frame = next(frame for packet in container.packets() for frame in container.stream.decode(packet))
        except (av.FFmpegError, StopIteration):
            return False
    turn = Orientation.of(frame)
    return not (
        (turn.right == turn.down) == turn.transposed  # a mirror image
        or frame.interlaced_frame
        or colour.needs_mapping(frame.color_trc, frame.color_primaries)
        or colour.is_untagged_hd(frame.colorspace, frame.width, frame.height)
    )


def check_matrix(frame: av.VideoFrame) -> None:
    if name := colour.UNSUPPORTED_MATRICES.get(frame.colorspace):
        raise ClipError(f"its colour matrix, {name}, is not supported; convert the video to BT.709 or BT.2020")


class Converter:
    """Converts one stream's frames. The first of each span sets its size and orientation, so all have one shape."""

    def __init__(self, size: Size) -> None:
        self._size_for, self._reformatter = size, VideoReformatter()
        self._shapes: dict[int, tuple[int, int, Orientation]] = {}  # by span; the size is that before turning
        self._field_filters: dict[tuple[int, int, str], Graph] = {}

    def rgb(self, frame: av.VideoFrame, pixel_aspect: float, span: int = 0) -> np.ndarray:
        if span not in self._shapes:
            orientation = Orientation.of(frame)
            order = -1 if orientation.transposed else 1
            shown = round(frame.width * pixel_aspect), frame.height
            limits.check_frame_size(*shown)
            width, height = self._size_for(*shown[::order])[::order]
            self._shapes[span] = width, height, orientation
        width, height, orientation = self._shapes[span]
        check_matrix(frame)
        mapped = colour.needs_mapping(frame.color_trc, frame.color_primaries)
        untagged_hd = colour.is_untagged_hd(frame.colorspace, frame.width, frame.height)
        try:
            pixels = self._reformatter.reformat(
                self._one_field(frame) if frame.interlaced_frame else frame,
                width=width,
                height=height,
                format="rgb48le" if mapped else "rgb24",
                src_colorspace=Colorspace.ITU709 if untagged_hd else None,
                interpolation="BICUBIC",
                threads=1,
            ).to_ndarray()
        except av.FFmpegError as error:
            raise ClipError(f"its {frame.format.name} frames cannot be converted to RGB: {error.strerror}") from error
        if mapped:
            pixels = colour.to_sdr(pixels, frame.color_trc, frame.color_primaries)
        return orientation.apply(pixels)

    def _one_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Every other line. This deinterlaces without the neighbouring frames, which sampling may have skipped."""
        layout = frame.width, frame.height, frame.format.name
        if (graph := self._field_filters.get(layout)) is None:
            graph = self._field_filters[layout] = Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            graph.link_nodes(source, graph.add("field"), graph.add("buffersink")).configure()
        graph.vpush(frame)
        return graph.vpull()
