"""The `vidcap` program."""

import atexit
import os
import sys
from contextlib import suppress


def launch() -> None:
    """Run the command, and skip Python's teardown of modules, which takes half a second once torch is loaded."""
    status: list[int] = []

    @atexit.register  # first, so that it runs after all other exit handlers
    def leave() -> None:
        with suppress(OSError):  # Python then reports it
            sys.stdout.flush()
            sys.stderr.flush()
            if status:
                os._exit(status[0])

    from vidcap.cli import main

    try:
        main(prog_name="vidcap")
    except SystemExit as leaving:
        status += [leaving.code] if isinstance(leaving.code, int) else []
        raise


if __name__ == "__main__":
    launch()
