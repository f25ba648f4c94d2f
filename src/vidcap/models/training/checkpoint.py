"""Named groups of tensors with a JSON note, in one safetensors file that is replaced whole."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from vidcap import hardware
from vidcap.storage import replacing

Network = TypeVar("Network", bound=torch.nn.Module)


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


def optimizer_groups(optimizer: torch.optim.Optimizer) -> dict[str, dict[str, Tensor]]:
    return {f"optimizer {index}": state for index, state in optimizer.state_dict()["state"].items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, groups: Mapping[str, Mapping[str, Tensor]]) -> None:
    stored = optimizer.state_dict()
    moments = {index: groups[f"optimizer {index}"] for group in stored["param_groups"] for index in group["params"]}
    optimizer.load_state_dict(stored | {"state": moments})


def load_network(build: Callable[[Any, Any], Network], path: Path) -> Network:
    """`build` takes the shapes of the features and the categories, which are stored with the weights."""
    groups, note = load_groups(path)
    with torch.random.fork_rng(devices=[]):
        model = build(note["shapes"], note["categories"])
    model.load_state_dict(groups["weights"], assign=True)
    return model.to(hardware.device()).eval().requires_grad_(False)


def save_network(model: Any, path: Path) -> None:
    note = {"shapes": model.inputs.shapes, "categories": model.inputs.categories}
    save_groups(path, {"weights": model.state_dict()}, note)
