"""Answers that are slow to find and safe to remember, such as a video's hash."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vidcap.storage import file_hash

HASHES = "hashes.jsonl"  # in a state folder

# A file this fresh could change again within its file system's timestamp resolution.
_SETTLED_SECONDS = 2


class Memo:
    """An append-only table on disk. A line torn by a kill or a full disk is forgotten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):
                key, value = json.loads(line)
                self._known[key] = value

    def get(self, key: str) -> Any:
        return self._known.get(key)

    def put(self, key: str, value: Any) -> None:
        self._known[key] = value
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, value]))

    def remember(self, key: str, find: Callable[[], Any]) -> Any:
        if key not in self._known:
            self.put(key, find())
        return self._known[key]

    def file_hash(self, path: Path) -> str:
        """A file's SHA-256. The change time is in the key, because tools can keep a changed file's size and mtime."""
        stat = path.stat()
        if time.time() - stat.st_ctime < _SETTLED_SECONDS:
            return file_hash(path)
        key = f"{path.absolute()}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        return str(self.remember(key, lambda: file_hash(path)))
