"""Messages and progress bars, all on stderr so that stdout holds only results."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(label: str, total: int | None, unit: str) -> "tqdm[Any]":
    """A bar that appears once work has taken a second, and redraws rarely when it goes to a log."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(desc=label, total=total, unit=unit, file=sys.stderr, delay=1, mininterval=interval, maxinterval=60)
