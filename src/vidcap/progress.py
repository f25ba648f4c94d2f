"""Messages and progress, all on stderr so that stdout holds only results."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tqdm import tqdm

from vidcap.errors import shown

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0  # when stderr is a log
_STEADY_SECONDS = 10.0  # of work, before its rate is trusted


def say(message: str) -> None:
    tqdm.write(shown(message), file=sys.stderr)


class Progress:
    """Counts finished units of work, and estimates the time left."""

    def __init__(self, label: str, total: int | None, unit: str) -> None:
        self.note = ""
        self._label, self._total, self._unit = label, total, unit
        self._done, self._started = 0, time.monotonic()
        self._warmed_up: tuple[float, int] | None = None  # the time and count at the end of the first batch
        self._updated = self._started

    def update(self, count: int = 1) -> None:
        self._done, self._updated = self._done + count, time.monotonic()
        # The first results wait for weights to load, and then come all at once, so they do not count for the rate.
        since = self._warmed_up[0] if self._warmed_up else self._updated
        if self._updated - since < 0.5:
            self._warmed_up = since, self._done

    def __str__(self) -> str:
        total = f" of {self._total:,}" if self._total else ""
        elapsed = tqdm.format_interval(time.monotonic() - self._started)
        parts = [f"{self._label}: {self._done:,}{total} {self._unit}s in {elapsed}"]
        if self._total and self._warmed_up and (seconds := self._updated - self._warmed_up[0]) >= _STEADY_SECONDS:
            rate = (self._done - self._warmed_up[1]) / seconds
            parts.append(f"about {tqdm.format_interval((self._total - self._done) / rate)} left")
        return ", ".join(filter(None, [*parts, self.note]))


@contextmanager
def reporting(label: str, total: int | None, unit: str) -> Iterator[Progress]:
    """Report on work that takes a while, by the clock: on one line of a terminal, or in a few lines of a log."""
    progress, finished = Progress(label, total, unit), Event()

    def report() -> None:
        if sys.stderr.isatty():
            if not finished.wait(1):
                with tqdm(desc=str(progress), bar_format="{desc}", file=sys.stderr, leave=False) as line:
                    while not finished.wait(0.5):
                        line.set_description_str(str(progress))
        else:
            seconds = _FIRST_LINE_SECONDS
            while not finished.wait(seconds):
                say(str(progress))
                seconds = min(2 * seconds, _LINE_SECONDS)

    (reporter := Thread(target=report, daemon=True)).start()
    try:
        yield progress
    finally:
        finished.set()
        reporter.join()
