"""Named groups of tensors with a JSON note, in one safetensors file that is replaced whole."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from vidcap.storage import replacing


def save_groups(path: Path, groups: Mapping[str, Mapping[str, Tensor]], note: Any) -> None:
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, {"note": json.dumps(note)}))  # so that a full disk is an OSError


def load_groups(path: Path) -> tuple[dict[str, dict[str, Tensor]], Any]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            group, _, name = key.partition("/")
            groups[group][name] = file.get_tensor(key).clone()
        return groups, json.loads(file.metadata()["note"])
