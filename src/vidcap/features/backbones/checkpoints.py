"""Read the tensors of a checkpoint from outside, without running any code that it names."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from vidcap.errors import VidcapError

_STORAGES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}


def read_tensors(checkpoint: Path) -> dict[str, Tensor]:
    stored: Any
    try:
        if checkpoint.suffix == ".safetensors":
            stored = load_file(checkpoint)
        elif zipfile.is_zipfile(checkpoint):
            stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
        else:
            stored = _read_old_format(checkpoint)
        return {
            key.removeprefix("module."): value.clone(memory_format=torch.contiguous_format)
            for key, value in stored.get("state_dict", stored).items()
            if isinstance(value, Tensor)
        }
    except Exception as error:  # a damaged pickle can raise anything
        raise VidcapError(
            f"{checkpoint} is not a whole checkpoint of plain tensors ({type(error).__name__}). vidcap runs no code "
            "from a checkpoint: download it again, or save its state_dict() as safetensors."
        ) from error


class _TensorsOnly(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, Tensor], limit: int) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote some of these
        self._storages, self._limit = storages, limit

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return _STORAGES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: storage.as_strided(
                size, stride, storage.storage_offset() + offset
            )
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, description: Any) -> Tensor:
        _, dtype, key, _, length, *view = description
        if length > self._limit:
            raise pickle.UnpicklingError("a tensor is larger than the file")
        storage = self._storages.setdefault(key, torch.empty(length, dtype=dtype))
        return storage[view[0][1] :] if view and view[0] else storage


def _read_old_format(checkpoint: Path) -> Any:
    """The format before torch 1.6, in which GoogLeNet and C3D were published. torch reads it only by running code.

    It is five pickles (three of header, the object, the order of its storages), then each storage's length and bytes.
    """
    storages: dict[str, Tensor] = {}
    with checkpoint.open("rb") as file:
        *_, stored, order = [_TensorsOnly(file, storages, checkpoint.stat().st_size).load() for _ in range(5)]
        for key in order:
            length, memory = int.from_bytes(file.read(8), "little"), storages.pop(key).numpy()
            if length != len(memory) or file.readinto(memory.data.cast("B")) != memory.nbytes:
                raise EOFError
    if storages:
        raise EOFError
    return stored
