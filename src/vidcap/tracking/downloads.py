"""Keep the last few models that came from a server, so that the next process need not download them again."""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from vidcap.storage import cache_folder, is_published, publishing, unpublish

_KEPT = 3  # besides any that a running process has loaded

_held: dict[Path, int] = {}  # the descriptor that locks each folder in use


def downloaded(key: str, download: Callable[[Path], object]) -> Path:
    """A folder that `download` has filled, now or earlier under this key. It lasts until this process releases it."""
    root = _writable_root()
    folder = root / key
    with FileLock(root.with_suffix(".lock")):
        if not is_published(folder):
            _make_room(root)
            with publishing(folder, "download") as draft:
                download(draft)
        os.utime(folder)
        hold(folder)
    return folder


def _writable_root() -> Path:
    root = cache_folder() / "models"
    with suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)  # a model holds words of its training captions
    if not all(os.access(folder, os.W_OK) for folder in (root, root.parent)):  # as in a read-only container
        return _temporary_root()
    return root


@cache
def _temporary_root() -> Path:
    (root := Path(tempfile.mkdtemp(prefix="vidcap-"), "models")).mkdir()
    atexit.register(shutil.rmtree, root.parent, ignore_errors=True)
    return root


def hold(folder: Path) -> Path:
    """A captioner reads its files as it needs them, so a lock that ends with this process keeps them."""
    with suppress(OSError):  # it is gone, which its reader will say, or its file system has no locks
        descriptor = os.open(folder, os.O_RDONLY)
        earlier, _held[folder] = _held.get(folder), descriptor
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        finally:
            if earlier is not None:
                os.close(earlier)
    return folder


@contextmanager
def unless_held(folder: Path) -> Iterator[bool]:
    """Whether the folder may be removed. If so, no process can take hold of it until the block ends."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = True
        except OSError as error:
            free = isinstance(error, FileNotFoundError)
        yield free


def release(path: Path) -> None:
    """Let later downloads, or `vidcap prune`, remove the held folder that this path is in."""
    for folder in (path, *path.parents):
        if folder in _held:
            os.close(_held.pop(folder))


def _make_room(root: Path) -> None:
    whole = sorted(filter(is_published, root.iterdir()), key=lambda folder: -folder.stat().st_mtime)
    for folder in set(root.iterdir()) - set(whole[: _KEPT - 1]):  # with the drafts of killed downloads
        with suppress(OSError), unless_held(folder) as free:
            if free:
                unpublish(folder)
