"""Any timm image network, up to its pooled features."""

import inspect

import timm
import torch
from safetensors.torch import load_file
from timm.data import create_transform, resolve_model_data_config

from vidcap.data.video import Fit
from vidcap.errors import VidcapError
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import Backbone, fill
from vidcap.features.backbones.preprocessing import check_preprocessing
from vidcap.features.backbones.weights import model_files


def load(name: str, weights: Assets, device: torch.device, dtype: torch.dtype) -> Backbone:
    folder = weights.folder
    source = f"local-dir:{folder}" if (folder / "config.json").exists() else name.removeprefix("timm/")
    try:
        network = timm.create_model(source, num_classes=0)
    except RuntimeError as error:
        raise VidcapError(f"timm cannot build {name}: {error}") from error
    tensors = load_file(next(path for path in model_files(folder, "timm").values() if path.suffix == ".safetensors"))
    # Some of timm's repositories hold another library's layout, which the architecture's module converts.
    convert = getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)
    if convert and not network.state_dict().keys() <= tensors.keys():
        tensors = convert(tensors, network)
    fill(network, tensors, name)
    network.to(device, dtype, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    config = resolve_model_data_config(network)
    side = config["input_size"][-1]
    scale = max(side, int(side / config["crop_pct"]))
    fit = Fit(stretch=(scale, scale), crop=side) if config["crop_mode"] == "squash" else Fit(scale=scale, crop=side)
    backbone = Backbone(network, fit, config["mean"], config["std"], network=network)
    if weights.format > 1:  # an older model goes on getting the frames that it was trained on
        check_preprocessing(name, backbone, create_transform(**config))
    return backbone
