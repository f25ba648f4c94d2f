"""One decoding of a video for all of its spans, while each span is still read as a clip of its own.

Spans are read in the order of their starts. Where later ones overlap the one that is being read, their frames wait in
memory. If those grow too many, the last of the spans are left to a second decoding.
"""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vidcap.errors import ClipError

MAX_WAITING_BYTES = 256 * 2**20


class Frame(NamedTuple):
    """A frame that a span is due, or without `pixels`, the end of that span."""

    span: int
    lane: int = 0
    pixels: Callable[[], np.ndarray] | None = None


Decoding = Generator[Frame, None, None]


class _Pass:
    def __init__(self, decoding: Decoding, spans: int) -> None:
        self._decoding, self.close = decoding, decoding.close
        # For each span that is still to be read, its frames with their lanes, and None once it is complete.
        self.waiting = {span: deque[tuple[int, np.ndarray] | None]() for span in range(spans)}
        self._bytes = 0
        self._error: ClipError | None = None

    def frames(self, span: int) -> Iterator[tuple[int, np.ndarray]]:
        for earlier in [each for each in self.waiting if each < span]:
            self._drop(earlier)
        queue = self.waiting[span]
        try:
            while True:
                while not queue:
                    self._advance(span)
                if (frame := queue.popleft()) is None:
                    return
                self._bytes -= frame[1].nbytes
                yield frame
        finally:
            self._drop(span)

    def _advance(self, current: int) -> None:
        if self._error:
            raise self._error
        try:
            span, lane, pixels = next(self._decoding)
            if span in self.waiting:
                frame = (lane, pixels()) if pixels else None
                self.waiting[span].append(frame)
                self._bytes += frame[1].nbytes if frame else 0
        except ClipError as error:
            self._error = error  # no span that is still incomplete can be read
            raise
        while self._bytes > MAX_WAITING_BYTES and (last := next(reversed(self.waiting))) != current:
            self._drop(last)

    def _drop(self, span: int) -> None:
        self._bytes -= sum(frame[1].nbytes for frame in self.waiting.pop(span, ()) if frame)


class SharedDecoding:
    """`clips` are spans of one video, in the order of their starts."""

    def __init__(self, clips: Sequence[Any]) -> None:
        self._clips = clips
        self._passes: dict[Hashable, tuple[int, _Pass]] = {}  # each with the index of its first span

    def frames(self, at: int, decode: Callable[..., Decoding], settings: Hashable) -> Iterator[tuple[int, np.ndarray]]:
        """What `decode(clips, settings)` has for the span of this index."""
        first, current = self._passes.get((decode, settings), (at, None))
        if current is None or at - first not in current.waiting:
            if current:
                current.close()
            first, current = at, _Pass(decode(self._clips[at:], settings), len(self._clips) - at)
            self._passes[decode, settings] = first, current
        return current.frames(at - first)

    def close(self) -> None:
        for _, each in self._passes.values():
            each.close()
