"""Child processes that end when the command does."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def child(command: list[str], **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    """Start a process. It is killed, with its descendants, when the block ends or this process is told to stop."""
    with _exiting_on_signals(), subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                _kill_tree(process.pid)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """By default these signals end Python without running any `finally`. Those that `nohup` ignores stay ignored."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    handled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _kill_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        for process in [parent := psutil.Process(pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
