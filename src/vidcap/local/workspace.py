"""A workspace: the folder that holds a machine's runs, caches and MLflow store."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vidcap.errors import VidcapError
from vidcap.progress import say
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import FORMAT, MANIFEST, manifest_of, opened, write_json

_OWN = ("outputs", "state", "demo", "dvc.yaml", "dvc.lock", "params.yaml", ".dvc", ".dvcignore", MANIFEST)


def open_workspace(folder: Path) -> Layout:
    """Make the workspace if it is new. A folder with files of the same names that are someone else's is refused."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = [name for name in _OWN if (folder / name).exists()]
    if not manifest_of(folder):
        if taken:
            raise VidcapError(
                f"{folder} is not a vidcap workspace, and a run would overwrite its {taken[0]}. "
                "Name a new folder with --workspace."
            )
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        write_json(folder / MANIFEST, {"kind": "workspace", "format": FORMAT})
    return Layout.of_workspace(opened(folder, "workspace"))


@contextmanager
def workspace_lock(layout: Layout) -> Iterator[int]:
    """Wait until no other run writes this workspace's outputs. A child that inherits the descriptor holds the lock."""
    with (layout.workspace / ".run.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Another run is using {layout.workspace}. Waiting for it to end.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()
