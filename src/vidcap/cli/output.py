"""The file that `--out` names. A command replaces only what it wrote there itself, unless told otherwise."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from vidcap.errors import VidcapError
from vidcap.memo import Memo
from vidcap.storage import cache_folder, digest, file_hash, replacing

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace --out even if this command did not write it, or it was edited since."
)


class Output:
    """Make one before the work starts, so that a file that cannot be written is refused at once."""

    def __init__(self, path: Path, command: str, overwrite: bool) -> None:
        self._given, self._path = path, path.resolve()
        self._command, self._overwrite = command, overwrite
        self.is_stream = path.is_char_device() or path.is_fifo()
        if not self.is_stream:
            self._check_writable()
            if not self._may_replace():
                raise VidcapError(
                    f"{path} exists, and `vidcap {command}` did not write it or it was edited since. "
                    "Name another file, or add --overwrite."
                )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a draft file, whose content reaches the output once the block has ended well."""
        if self.is_stream:
            with tempfile.NamedTemporaryFile() as file:
                yield Path(file.name)
                with self._given.open("wb") as stream:
                    shutil.copyfileobj(file, stream)
            return
        with replacing(self._path) as draft:
            yield draft
            if not self._may_replace():
                kept = draft.rename(self._path.with_stem(f"{self._path.stem}-{file_hash(draft)[:8]}"))
                raise VidcapError(f"{self._given} changed during the work, so it is kept. The result is in {kept}.")
            if self._path.exists():
                shutil.copymode(self._path, draft)
            with suppress(OSError):  # without the record, the next run asks for --overwrite
                _written().put(self._key(draft), True)

    def _check_writable(self) -> None:
        if self._path.exists() and not self._path.is_file():
            raise VidcapError(f"--out takes a file, and {self._given} is not one.")
        folder = next(parent for parent in self._path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise VidcapError(f"Cannot write {self._given}: {folder} is not a folder that you can write to.")

    def _may_replace(self) -> bool:
        if self._overwrite or not self._path.exists() or not self._path.stat().st_size:
            return True
        with suppress(OSError):
            return bool(_written().get(self._key(self._path)))
        return False

    def _key(self, content: Path) -> str:
        return digest([self._command, str(self._path), file_hash(content)])


def _written() -> Memo:
    return Memo(cache_folder() / "written.jsonl")
