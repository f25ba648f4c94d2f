"""One feature of a whole data set, stored as one memory-mapped array of rows with an index."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vidcap.storage import opened, publishing, read_json, write_json

KIND = "features"


def checksum(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def write_table(
    folder: Path, key: str | None, clips: Iterable[tuple[str, str, np.ndarray]], failed: dict[str, str]
) -> None:
    """Store (id, content hash, rows) for each clip, one at a time. `key` is the extractor's, if there is one."""
    entries, start, size = {}, 0, 0
    with publishing(folder, KIND) as draft:
        with (draft / "rows.f32").open("wb") as file:
            for clip_id, clip_hash, rows in clips:
                file.write(rows.astype("<f4").tobytes())
                entries[clip_id] = [start, len(rows), clip_hash, checksum(rows)[:16]]
                start, size = start + len(rows), rows.shape[1]
        write_json(draft / "index.json", {"key": key, "size": size, "clips": entries, "failed": failed})


class FeatureTable:
    def __init__(self, folder: Path) -> None:
        index = read_json(opened(folder, KIND) / "index.json")
        self.key: str | None = index["key"]
        self.size: int = index["size"]
        self.failed: dict[str, str] = index["failed"]
        self._clips = index["clips"]
        if self._clips:
            self._rows = np.asarray(np.memmap(folder / "rows.f32", "<f4", "r")).reshape(-1, self.size)

    def __contains__(self, clip_id: str) -> bool:
        return clip_id in self._clips

    def __getitem__(self, clip_id: str) -> np.ndarray:
        start, count, _, _ = self._clips[clip_id]
        return self._rows[start : start + count]

    def arrays(self, ids: Sequence[str]) -> list[np.ndarray]:
        return [self[clip_id] for clip_id in ids]

    def checksums(self, ids: Sequence[str]) -> list[str]:
        return [self._clips[clip_id][3] for clip_id in ids]

    def by_hash(self) -> Iterator[tuple[str, np.ndarray]]:
        return ((entry[2], self[clip_id]) for clip_id, entry in self._clips.items())
