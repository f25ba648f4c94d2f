"""The settings under which vidcap runs DVC. The user's global and system settings could change results."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def own_settings(cache: Path) -> Iterator[dict[str, str]]:
    """Environment variables that replace those settings, and the global ignore file, for as long as the block."""
    with tempfile.TemporaryDirectory(prefix="vidcap-dvc-") as folder, without_braces(cache) as reachable:
        Path(folder, "config").write_text(f"[cache]\n    dir = {reachable}\n" if reachable != cache else "")
        yield {"DVC_GLOBAL_CONFIG_DIR": folder, "DVC_SYSTEM_CONFIG_DIR": folder}


@contextmanager
def without_braces(store: Path) -> Iterator[Path]:
    """DVC takes the path of a cache or remote for a format string, so one with braces is reached through a link."""
    if not set("{}") & set(f"{store}{store.resolve()}"):
        yield store
        return
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="vidcap-dvc-") as folder:
        (link := Path(folder, "store")).symlink_to(store.absolute())
        yield link
