"""Which code is running: vidcap's own source, and the libraries that are installed."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from vidcap.storage import digest, file_hash


@cache
def source_hash(*names: str) -> str:
    """Of these files and folders of the package."""
    parts = [Path(__file__).parent / name for name in names]
    files = sorted(file for part in parts for file in (part.rglob("*.py") if part.is_dir() else [part]))
    return digest([file_hash(file) for file in files])


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    found = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
