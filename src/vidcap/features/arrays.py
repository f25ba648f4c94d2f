"""Features that a user brings: an .npz keyed by clip id, or a folder of .npy files. No pickle is ever loaded."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from vidcap.data.limits import MAX_ARRAY_BYTES, MAX_ARRAY_VALUE
from vidcap.errors import ClipError, VidcapError
from vidcap.memo import Memo
from vidcap.storage import digest


def content_hash(path: Path, hashes: Memo) -> str:
    if path.is_dir():
        return digest({str(file.relative_to(path)): hashes.file_hash(file) for file in path.rglob("*.npy")})
    return hashes.file_hash(path)


def as_rows(array: np.ndarray) -> np.ndarray:
    """(rows, size) float32, from a vector or from one vector for each frame."""
    if array.dtype.kind not in "fiub":
        raise ClipError(f"its array holds {array.dtype}, not numbers")
    if array.size == 0 or array.ndim == 0 or sum(length > 1 for length in array.shape) > 2:
        raise ClipError(f"its array has shape {array.shape}, not (size,) or (frames, size)")
    with np.errstate(over="ignore"):
        rows = np.atleast_2d(array.squeeze() if array.ndim > 2 else array).astype(np.float32)
    if not np.isfinite(rows).all():
        raise ClipError("its array holds NaN or infinity")
    if abs(rows).max() > MAX_ARRAY_VALUE:
        raise ClipError(f"its array holds {abs(rows).max():.0e}, past the limit of {MAX_ARRAY_VALUE:.0e}")
    return rows


class PrecomputedArrays(Mapping[str, np.ndarray]):
    """Ids are only ever looked up among the names that are there, so none can reach outside the folder."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise VidcapError(f"There are no precomputed features at {path}.")
        self._archive = None
        self._members: dict[str, Path | zipfile.ZipInfo]
        if path.is_dir():
            files = (file for file in sorted(path.rglob("*.npy")) if not file.name.startswith("._"))
            self._members = {file.relative_to(path).as_posix().removesuffix(".npy"): file for file in files}
        else:
            try:
                self._archive = zipfile.ZipFile(path)
            except (OSError, zipfile.BadZipFile) as error:
                raise VidcapError(f"{path} is not a whole .npz file or a folder of .npy files: {error}") from error
            self._members = {member.filename.removesuffix(".npy"): member for member in self._archive.infolist()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        if (member.stat().st_size if isinstance(member, Path) else member.file_size) > MAX_ARRAY_BYTES:
            raise ClipError(f"its array is past the limit of {MAX_ARRAY_BYTES // 2**20} MiB")
        try:
            with member.open("rb") if isinstance(member, Path) else self._archive.open(member) as file:  # type: ignore[union-attr]
                return as_rows(np.lib.format.read_array(file, allow_pickle=False))
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise ClipError(f"its array cannot be read: {error}") from error


def save_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write an .npz one array at a time. `np.savez` would hold them all, and refuse an id such as "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
