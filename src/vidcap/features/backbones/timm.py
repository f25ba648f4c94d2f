"""Any timm image network, up to its pooled features."""

from pathlib import Path

import timm
import torch
from safetensors.torch import load_file
from timm.data import resolve_model_data_config

from vidcap.data.video import Fit
from vidcap.errors import VidcapError
from vidcap.features.backbones.base import Backbone, fill, uninitialised


def load(name: str, folder: Path, device: torch.device, dtype: torch.dtype) -> Backbone:
    source = f"local-dir:{folder}" if (folder / "config.json").exists() else name.removeprefix("timm/")
    try:
        with uninitialised():
            network = timm.create_model(source, num_classes=0)
    except RuntimeError as error:
        raise VidcapError(f"timm cannot build {name}: {error}") from error
    fill(network, load_file(min(folder.glob("*.safetensors"))), name)
    network.to(device, dtype, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    config = resolve_model_data_config(network)
    side = config["input_size"][-1]
    scale = max(side, int(side / config["crop_pct"]))
    fit = Fit(stretch=(scale, scale), crop=side) if config["crop_mode"] == "squash" else Fit(scale=scale, crop=side)
    return Backbone(network, fit, config["mean"], config["std"])
