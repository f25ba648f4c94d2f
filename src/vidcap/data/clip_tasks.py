"""Work on clips in the worker processes, with the spans of a video in one worker so that it is decoded once."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from vidcap.data.sharing import SharedDecoding
from vidcap.data.video import Clip
from vidcap.data.workers import only_item, streams
from vidcap.errors import ClipError

Item = TypeVar("Item")
Task = tuple[Callable[[Clip], Any], Clip]


@dataclass(frozen=True)
class _End:
    """Follows a clip's items."""

    error: ClipError | None = None


def decoding_order(clips: Sequence[Clip]) -> list[int]:
    """The clips' indices, with the spans of each video together and in the order of their starts."""
    first: dict[Path, int] = {}
    return sorted(range(len(clips)), key=lambda at: (first.setdefault(clips[at].path, at), clips[at].start))


def clip_streams(
    tasks: Sequence[Task], tasks_ahead: int = 2, items_ahead: int = 8, at_least: int = 1
) -> Generator[Iterable[Any], None, None]:
    """Like `workers.streams`. Clips of one video share a decoding if they are given in `decoding_order`.

    For work that costs far more than decoding, `at_least` is the number of workers to spread the clips over.
    """
    if all(clip.sampled for _, clip in tasks):  # there is nothing to decode
        yield from (_items(function(clip)) for function, clip in tasks)
        return
    most = -(-len(tasks) // at_least)
    videos = (list(group) for _, group in groupby(tasks, lambda task: (task[1].path, task[1].decoder)))
    runs = [video[at : at + most] for video in videos for at in range(0, len(video), most)]
    with closing(streams(_run, runs, tasks_ahead, items_ahead)) as outputs:
        for run, output in zip(runs, outputs, strict=True):
            parts = _Parts(iter(output))
            for _ in run:
                yield parts.next_clip()
                parts.skip_unread()
            parts.finish()


def clip_results(tasks: Sequence[tuple[Callable[[Clip], Item], Clip]], at_least: int = 1) -> Iterator[Item | ClipError]:
    """Like `workers.results`. A result is small, so a worker may run through a whole video before its turn."""
    with closing(clip_streams(tasks, tasks_ahead=8, items_ahead=2 * len(tasks), at_least=at_least)) as outputs:
        yield from map(only_item, outputs)


def _items(result: Any) -> Iterable[Any]:
    return result if isinstance(result, Iterator) else [result]


def _run(tasks: list[Task]) -> Iterator[Any]:
    with closing(SharedDecoding([clip for _, clip in tasks])) as shared:
        for at, (function, clip) in enumerate(tasks):
            try:
                yield from _items(function(replace(clip, shared=(shared, at))))
            except ClipError as error:
                yield _End(error)
            else:
                yield _End()


class _Parts:
    """One worker's items, clip by clip. If the worker is lost, so is each clip that it had not finished."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._unread = items, False
        self._lost: ClipError | None = None

    def next_clip(self) -> Iterator[Any]:
        self._unread = True
        return self._clip()

    def _clip(self) -> Iterator[Any]:
        while not isinstance(item := self._next(), _End):
            yield item
        if item.error:
            raise item.error

    def skip_unread(self) -> None:
        while self._unread:
            self._next()

    def finish(self) -> None:
        """Wait for the worker to end its task, so that it is kept for the next."""
        with suppress(ClipError):
            next(self._items, None)

    def _next(self) -> Any:
        try:
            item = _End(self._lost) if self._lost else next(self._items)
        except ClipError as error:
            self._lost = error
            item = _End(error)
        self._unread = not isinstance(item, _End)
        return item
