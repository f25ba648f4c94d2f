"""The file of an archive's rows. It is always whole, and what a person saves there meanwhile is taken in."""

import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from vidcap.archive.formats import write_rows
from vidcap.archive.ledger import Ledger
from vidcap.archive.reading import ForeignFile, read_rows
from vidcap.archive.rows import is_edited
from vidcap.errors import VidcapError
from vidcap.progress import say
from vidcap.storage import cache_folder, digest, file_hash, replacing

_WORK_PER_WRITING = 20  # the file is written anew only after this many times as long as that last took


class _Changed(Exception):
    """Somebody saved the file while its successor was being written."""


@contextmanager
def own_state(out: Path, lasting: bool = True) -> Iterator[Path]:
    """The folder in which one command at a time keeps its progress towards this output."""
    with ExitStack() as stack:
        folder = cache_folder() / "captioning" / digest(str(out.resolve()))[:32]
        try:
            if lasting:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout as error:
            raise VidcapError(
                f"Another `vidcap caption` is writing {out}. Wait for it, or name another file."
            ) from error
        except OSError:  # the output itself tells nearly as much
            lasting = False
        yield folder if lasting else Path(stack.enter_context(TemporaryDirectory()))


def set_aside(path: Path) -> None:
    """Keep a copy of an edited file that is about to be replaced."""
    if not (copy := path.with_stem(f"{path.stem}-{file_hash(path)[:8]}")).exists():
        with replacing(copy) as draft:
            shutil.copy(path, draft)
    say(f"{path} was edited, so it is kept as {copy}.")


class Table:
    def __init__(self, path: Path, form: str, ledger: Ledger, overwrite: bool = False) -> None:
        self._given, self._path, self._form, self._ledger = path, path.resolve(), form, ledger
        self._seen, self._due = self._signature(), 0.0
        self._to_set_aside = bool(overwrite and self._seen and self._has_edits())
        if self._seen and not overwrite:
            self._load()

    def write_if_due(self) -> bool:
        """Writing takes longer as the table grows, so it gets rarer, and stays a small share of the time."""
        if due := time.monotonic() >= self._due:
            self.write()
        return due

    def write(self) -> None:
        started = time.monotonic()
        while True:
            if (signature := self._signature()) and signature != self._seen:
                self._load()
            self._seen = signature
            with suppress(_Changed):
                self._replace()
                break
        self._due = time.monotonic() + _WORK_PER_WRITING * (time.monotonic() - started)

    def _replace(self) -> None:
        if self._to_set_aside and self._seen:
            set_aside(self._path)
        self._to_set_aside = False
        # The next command on this machine uses the same draft, so a kill leaves none behind for good.
        with replacing(self._path, digest([self._path.name, socket.gethostname()])[:12]) as draft:
            draft.touch()
            if self._path.exists():
                shutil.copymode(self._path, draft)
            write_rows(draft, self._form, self._ledger.rows(), self._ledger.columns)
            if self._signature() != self._seen:
                raise _Changed
            written = _signature(draft)
        self._seen = written

    def _signature(self) -> tuple[int, ...] | None:
        return _signature(self._path)

    def _load(self) -> None:
        self._ledger.load(read_rows(self._given, self._form))

    def _has_edits(self) -> bool:
        try:
            return (
                sum(map(is_edited, read_rows(self._path, self._form))) > 0
            )  # only its end shows that a file is foreign
        except VidcapError as error:
            return not isinstance(error, ForeignFile)


def _signature(path: Path) -> tuple[int, ...] | None:
    """None for a file that is missing or empty."""
    with suppress(FileNotFoundError):
        if (stat := path.stat()).st_size:
            return stat.st_ino, stat.st_size, stat.st_mtime_ns
    return None
