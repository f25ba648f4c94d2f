"""Files and folders that appear whole or not at all, with format versions and content hashes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError

FORMAT = 5
MANIFEST = "manifest.json"


def default_workspace() -> Path:
    return Path(os.environ.get("VIDCAP_WORKSPACE") or "workspace")


def cache_folder() -> Path:
    """The folder for what all workspaces share, and what is safe to delete."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vidcap")  # noqa: PTH111


def digest(value: Any) -> str:
    """A fingerprint of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> dict[str, Path]:
    """Every file in a folder, by its relative name, in order."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def folder_hash(folder: Path) -> str:
    return digest({name: file_hash(path) for name, path in files_under(folder).items()})


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, allow_nan=False) + "\n", encoding="utf-8")


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file that nobody rewrites a second name, without copying where the file system allows."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, writer: str = "") -> Iterator[Path]:
    """Yield a draft file that takes the place of `path` once the block has ended well.

    A `writer` that names itself always gets the same draft, and so clears the one that it left when it was killed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{writer or uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def publishing(folder: Path, kind: str) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `folder`, with a manifest, once the block has ended well.

    A folder has one writer at a time, so the draft of a killed writer is simply cleared by the next.
    """
    draft = folder.with_name(f".draft-{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        write_json(draft / MANIFEST, {"kind": kind, "format": FORMAT})
        for path in files_under(draft).values():
            _flush(path)
        unpublish(folder)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def copy_folder(source: Path, target: Path) -> None:
    """Copy a published folder, in the format that it has, to a place that is free or an empty folder."""
    target = target.resolve()
    draft = target.with_name(f".draft-{uuid.uuid4().hex[:12]}")
    try:
        for name, path in files_under(source).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            _flush(Path(shutil.copyfile(path, draft / name)))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def publish_once(folder: Path, kind: str, write: Callable[[Path], object]) -> Path:
    """Have `write` fill a folder that several runs may need at the same time, unless one of them has."""
    from filelock import FileLock

    if not is_published(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not is_published(folder):
                with publishing(folder, kind) as draft:
                    write(draft)
    return folder


def unpublish(folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)  # first, so that a half-removed folder is not taken for whole
    shutil.rmtree(folder, ignore_errors=True)


def is_published(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def manifest_of(folder: Path) -> dict[str, Any]:
    """Empty if the folder has none, or if its manifest.json is another program's."""
    with suppress(ValueError):
        manifest = read_json(folder / MANIFEST) if is_published(folder) else None
        if isinstance(manifest, dict) and "kind" in manifest and isinstance(manifest.get("format"), int):
            return manifest
    return {}


def opened(folder: Path, kind: str) -> Path:
    """`folder`, once its manifest shows that it is whole, of this kind, and in a format that this release reads."""
    manifest = manifest_of(folder)
    if manifest.get("kind") != kind:
        raise VidcapError(f"{folder} is not a complete vidcap {kind} folder.")
    if manifest["format"] > FORMAT:
        raise VidcapError(f"{folder} was written by a newer vidcap (format {manifest['format']}). Upgrade vidcap.")
    return folder
