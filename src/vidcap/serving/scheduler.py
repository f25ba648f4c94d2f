"""Decide when each uploaded clip is captioned: short ones in batches, and long ones beside them, one a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from vidcap.captioner import Captioner
from vidcap.data.container import is_long
from vidcap.data.workers import cancellable, results
from vidcap.uploads import caption_rows

T = TypeVar("T")
Row = dict[str, Any]

_BATCH, _ROWS_PER_TURN = 32, 16  # a large request takes turns with the others
_LONG_AT_ONCE = 3


class Scheduler:
    def __init__(self, captioner: Captioner | None, max_bytes: int) -> None:
        """Without a captioner, it takes no rows until `replace` has given it one."""
        self.captioner, self._max_bytes = captioner, max_bytes
        self._waiting: list[tuple[Row, asyncio.Future[Row]]] = []
        self._batching: asyncio.Task[None] | None = None
        self._long_turns = asyncio.Semaphore(_LONG_AT_ONCE)
        # Each thread that runs torch keeps a team of OpenMP threads, and idle teams slow the others. So one thread
        # does all batches, and a long clip's thread ends with it.
        self._batch_thread, self._probe_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        if captioner:
            self._batch_thread.submit(captioner.warm_up).result()

    async def replace(self, load: Callable[[], Captioner]) -> None:
        """Change to the captioner that `load` gives, unless it fails. Rows that arrive meanwhile wait.

        Nothing is captioned during a load, because transformers changes torch's default number type for all threads.
        """

        def change() -> None:
            self.captioner = load()

        async with AsyncExitStack() as turns:
            for _ in range(_LONG_AT_ONCE):
                await turns.enter_async_context(self._long_turns)
            await asyncio.wrap_future(self._batch_thread.submit(change))

    async def caption(self, rows: list[Row]) -> list[Row]:
        """Cancelling this stops the work on these rows."""
        answers: list[Row] = []
        for start in range(0, len(rows), _ROWS_PER_TURN):
            part = rows[start : start + _ROWS_PER_TURN]
            lengths = await _in_thread(self._probe_thread, self._which_are_long, part)
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self._alone(row) if long else self._in_batch(row))
                    for row, long in zip(part, lengths, strict=True)
                ]
            answers += [task.result() for task in tasks]
        return answers

    def _which_are_long(self, rows: list[Row]) -> list[bool]:
        assert self.captioner
        videos = [row["video"] for row in rows if self.captioner.needs_video and isinstance(row.get("video"), Path)]
        long = {video for video, outcome in zip(videos, results(is_long, videos), strict=True) if outcome is True}
        return [isinstance(row.get("video"), Path) and row["video"] in long for row in rows]

    def _caption(self, rows: list[Row]) -> list[Row]:
        assert self.captioner
        return caption_rows(self.captioner, rows, self._max_bytes)

    async def _alone(self, row: Row) -> Row:
        async with self._long_turns:
            thread = ThreadPoolExecutor(1)
            try:
                return (await _in_thread(thread, self._caption, [row]))[0]
            finally:
                thread.shutdown(wait=False)

    async def _in_batch(self, row: Row) -> Row:
        answer: asyncio.Future[Row] = asyncio.get_running_loop().create_future()
        self._waiting.append((row, answer))
        if self._batching is None or self._batching.done():
            self._batching = asyncio.create_task(self._run_batches())
        return await answer

    async def _run_batches(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            await self._run_batch(batch)

    async def _run_batch(self, batch: list[tuple[Row, asyncio.Future[Row]]]) -> None:
        batch = [(row, answer) for row, answer in batch if not answer.done()]  # the others' clients have left
        try:
            outcomes = await _in_thread(self._batch_thread, self._caption, [row for row, _ in batch])
        except Exception as error:
            for row, answer in batch:
                if len(batch) > 1:  # so that only the row which caused it fails
                    await self._run_batch([(row, answer)])
                elif not answer.done():
                    answer.set_exception(error)
            return
        for (_, answer), outcome in zip(batch, outcomes, strict=True):
            if not answer.done():
                answer.set_result(outcome)


async def _in_thread(thread: ThreadPoolExecutor, work: Callable[[list[Row]], T], rows: list[Row]) -> T:
    """If the caller is cancelled, the work stops the next time that it waits for decoded frames."""
    cancelled = Event()

    def run() -> T:
        with cancellable(cancelled):
            return work(rows)

    try:
        return await asyncio.wrap_future(thread.submit(run))
    finally:
        cancelled.set()
