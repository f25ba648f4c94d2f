"""Per-clip work in other processes, so that a decoder that crashes or hangs costs one clip.

The workers are plain subprocesses. Forking is unsafe after CUDA or a decoder has started, and multiprocessing's
spawn would run the caller's main script again.
"""

import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from queue import Empty, Full, Queue, SimpleQueue
from threading import Event
from typing import Any, TypeVar

from vidcap.data.channel import Channel
from vidcap.errors import ClipError, TransientError, VidcapError
from vidcap.hardware import cores

Task = TypeVar("Task")
Item = TypeVar("Item")

DEADLINE_SECONDS = 120.0  # without a decoded frame; generous, because a first clip may compile kernels
_LOST_IN_A_ROW = 5  # this many losses mean a fault in the environment, not in the clips
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_ONE_THREAD["OPENCV_FOR_THREADS_NUM"] = "1"

_parent: Channel | None = None
_last_beat = 0.0
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


class WorkerLost(TransientError):
    """The worker died or hung."""


class WorkerFault(VidcapError):
    """A worker failed for a reason that is not the clip's, so the whole job stops."""

    def __str__(self) -> str:
        return (
            f"A worker process failed: {self.args[0]}\n"
            "This is a fault in vidcap or its environment. Check the machine's memory and the installed packages. "
            "VIDCAP_DEBUG=1 shows where it happened."
        )


@contextmanager
def cancellable(event: Event) -> Iterator[None]:
    """Within the block, once the event is set, waiting for a worker raises CancelledError and stops that worker."""
    token = _cancelled.set(event)
    try:
        yield
    except CancelledError as error:
        traceback.clear_frames(error.__traceback__)  # this closes the streams that those frames were reading
        raise
    finally:
        _cancelled.reset(token)


def heartbeat() -> None:
    """Tell the parent, if this is a worker, that the clip is moving."""
    global _last_beat
    if _parent and time.monotonic() - _last_beat > 0.5:
        _last_beat = time.monotonic()
        _parent.send(("beat", None))


def serve(descriptor: int) -> None:
    """A worker's life: run tasks until the parent closes the pipe or dies."""
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _parent = Channel(socket.socket(fileno=descriptor))
    with suppress(EOFError, ConnectionError):
        while True:
            _parent.send(("end", _work(_parent)))


def _work(parent: Channel) -> Exception | None:
    """Receive one task and send its items. Returns the error that ended it, if any."""
    try:
        function, task = parent.receive()  # this imports the function's module, which may fail
        result = function(task)
        for item in result if isinstance(result, Iterator) else [result]:
            parent.send(("item", item))
    except VidcapError as error:
        return error
    except Exception as error:
        fault = WorkerFault(f"{type(error).__name__}: {error}")
        fault.add_note(traceback.format_exc())
        return fault
    return None


def _import_path() -> list[str]:
    """Workers must run this very vidcap, though MLflow puts each loaded model's own first on the path."""
    ours, first = Path(__file__).parents[1], PathFinder.find_spec("vidcap")
    shadowed = first and first.origin and Path(first.origin).parent != ours
    return [str(ours.parent), *sys.path] if shadowed else sys.path


def _without_keys(variables: Mapping[str, str]) -> dict[str, str]:
    """A worker decodes strangers' files, and has no use for a store's keys."""
    return {name: value for name, value in variables.items() if not name.removeprefix("VIDCAP_").startswith("AWS_")}


class Worker:
    def __init__(self, variables: Mapping[str, str] = _ONE_THREAD) -> None:
        ours, theirs = socket.socketpair()
        self.pipe = Channel(ours)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={**_without_keys(os.environ), **variables, "PYTHONPATH": os.pathsep.join(_import_path())},
        )
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


_idle: SimpleQueue[Worker] = SimpleQueue()  # kept between calls, which spares a server their start-up


def _acquire_worker() -> Worker:
    with suppress(Empty):
        while (worker := _idle.get_nowait()).process.poll() is not None:
            worker.stop()
        return worker
    return Worker()


def _death(process: "subprocess.Popen[bytes]") -> Exception:
    """A decoder that crashes on a clip dies of a signal. A worker that exits could not start or run at all."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    if process.returncode is None or process.returncode >= 0:
        return WorkerFault(f"it exited with status {process.returncode}; see its message above.")
    return WorkerLost(f"its worker process died ({signal.strsignal(-process.returncode)})")


class _Stream:
    """One task's items, on their way from a worker through a relay thread to the caller."""

    def __init__(self, items_ahead: int) -> None:
        self.abandoned = Event()
        self._messages: Queue[tuple[str, Any]] = Queue(items_ahead)

    def __iter__(self) -> Iterator[Any]:
        while (message := self._next())[0] == "item":
            yield message[1]
        if message[1]:
            raise message[1]

    def _next(self) -> tuple[str, Any]:
        cancelled = _cancelled.get()
        while not (cancelled and cancelled.is_set()):
            with suppress(Empty):
                return self._messages.get(timeout=0.2)
        raise CancelledError

    def relay(self, function: Callable[[Any], Any], task: Any) -> None:
        try:
            outcome = self._exchange(function, task)
        except Exception as error:  # the caller raises it; otherwise the caller would wait for ever
            outcome = error
        self._put(("end", outcome))

    def _exchange(self, function: Callable[[Any], Any], task: Any) -> Exception | None:
        worker: Worker | None = _acquire_worker()
        assert worker
        try:
            worker.pipe.send((function, task))
            heard = time.monotonic()
            while not self.abandoned.is_set():
                if not worker.pipe.ready(0.2):
                    if time.monotonic() - heard > DEADLINE_SECONDS:
                        return WorkerLost(f"decoding made no progress for {DEADLINE_SECONDS:.0f} seconds")
                    continue
                kind, value = worker.pipe.receive()
                if kind == "end":
                    _idle.put(worker)
                    worker = None
                    return value
                if kind == "item":
                    self._put((kind, value))
                heard = time.monotonic()
            return None
        except (EOFError, OSError):
            assert worker
            return _death(worker.process)
        finally:
            if worker:
                worker.stop()

    def _put(self, message: tuple[str, Any]) -> None:
        while not self.abandoned.is_set():
            with suppress(Full):
                return self._messages.put(message, timeout=0.2)
        return None


def streams(
    function: Callable[[Task], Any], tasks: Iterable[Task], tasks_ahead: int = 2, items_ahead: int = 8
) -> Generator[Iterable[Any], None, None]:
    """For each task in order, the items that `function` yields. Reading them raises what it raised.

    Each worker runs at most `tasks_ahead` tasks ahead of the caller, and `items_ahead` into each, which bounds memory.
    """
    pending: deque[_Stream] = deque()
    waiting = iter(tasks)
    workers = cores()
    with ThreadPoolExecutor(workers) as relays:
        try:
            while True:
                for task in waiting:
                    pending.append(_Stream(items_ahead))
                    relays.submit(pending[-1].relay, function, task)
                    if len(pending) >= workers * tasks_ahead:
                        break
                if not pending:
                    return
                yield pending[0]
                pending.popleft().abandoned.set()
        finally:
            relays.shutdown(wait=False, cancel_futures=True)
            for stream in pending:
                stream.abandoned.set()


def results(function: Callable[[Task], Item], tasks: Iterable[Task]) -> Iterator[Item | ClipError]:
    """For each task in order, what `function` returns, or the ClipError that it raises."""
    with closing(streams(function, tasks, tasks_ahead=8)) as outputs:  # an error's traceback would keep it open
        yield from map(only_item, outputs)


def only_item(stream: Iterable[Item]) -> Item | ClipError:
    try:
        (item,) = stream
    except ClipError as error:
        return error
    return item


def with_retry(
    attempt: Callable[[list[Task]], Iterable[Item | ClipError]], tasks: list[Task]
) -> Iterator[tuple[int, Item | ClipError]]:
    """Each task's index and outcome. A task that failed transiently, perhaps by chance, is tried again at the end."""
    again = []
    for index, outcome in enumerate(_unless_all_are_lost(attempt(tasks))):
        if isinstance(outcome, TransientError):
            again.append(index)
        else:
            yield index, outcome
    if again:
        yield from zip(again, attempt([tasks[index] for index in again]), strict=True)


def _unless_all_are_lost(outcomes: Iterable[Item | ClipError]) -> Iterator[Item | ClipError]:
    lost, previous = 0, None
    for outcome in outcomes:
        if outcome is not previous:  # the spans of a video are lost together, with one error
            lost, previous = lost + 1 if isinstance(outcome, WorkerLost) else 0, outcome
        if lost == _LOST_IN_A_ROW:
            if isinstance(outcomes, Generator):
                outcomes.close()  # this stops the tasks that are still queued
            raise WorkerFault(f"for {lost} clips in a row, {outcome}.")
        yield outcome
