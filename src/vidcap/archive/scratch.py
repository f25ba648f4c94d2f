"""Lists and tables that may be as long as an archive, and so are kept on disk."""

import json
import os
import pickle
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from vidcap.memo import Memo

T = TypeVar("T")


class DiskIndex(Generic[T]):
    """Lists of values under text keys, in a temporary file that the system removes however the process ends."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA cache_size=-512; CREATE TABLE items(key, value); "
            "CREATE INDEX by_key ON items(key)"
        )

    def __del__(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # collected on another thread
            self._database.close()

    def add(self, key: str, value: T) -> None:
        self._database.execute("INSERT INTO items VALUES (?, ?)", (_bytes(key), pickle.dumps(value)))

    def remove(self, key: str) -> None:
        self._database.execute("DELETE FROM items WHERE key = ?", (_bytes(key),))

    def __getitem__(self, key: str) -> list[T]:
        return list(self._values("WHERE key = ? ORDER BY rowid", _bytes(key)))

    def __iter__(self) -> Iterator[T]:
        """In the order in which they were added."""
        return self._values("ORDER BY rowid")

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM items").fetchone()[0])

    def by_key(self) -> Iterator[T]:
        return self._values("ORDER BY key, rowid")

    def _values(self, clause: str, *parameters: bytes) -> Iterator[T]:
        return (
            pickle.loads(value) for (value,) in self._database.execute(f"SELECT value FROM items {clause}", parameters)
        )


def _bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")


class Journal:
    """Values under keys that outlive a kill. Several processes may share one, if each has its own `writer`."""

    def __init__(self, folder: Path, name: str, writer: str = "0") -> None:
        self._folder, self._pattern, self._path = folder, f"{name}-*.jsonl", folder / f"{name}-{writer}.jsonl"
        self._index = DiskIndex[Any]()
        for path in sorted(folder.glob(self._pattern), key=os.path.getmtime):
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # a line that a kill or a full disk tore
                        self._index.add(*json.loads(line))

    def __getitem__(self, key: str) -> list[Any]:
        return self._index[key]

    def add(self, key: str, value: Any) -> None:
        self._index.add(key, value)
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, value]))

    def delete_files(self) -> None:
        for path in self._folder.glob(self._pattern):
            path.unlink(missing_ok=True)


class DiskMemo(Memo):
    """A memo whose answers are not held in memory."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def remember(self, key: str, find: Callable[[], Any]) -> Any:
        if not self._journal[key]:
            self._journal.add(key, find())
        return self._journal[key][-1]
