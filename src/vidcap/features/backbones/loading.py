"""Load a backbone onto the device with its own library."""

from dataclasses import replace
from functools import lru_cache

from vidcap import hardware
from vidcap.features import quantised
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import Backbone
from vidcap.features.backbones.weights import family_of


@lru_cache(maxsize=4)
def load_backbone(name: str, weights: Assets, precision: str) -> Backbone:
    match family_of(name):  # each of these libraries takes seconds to import
        case "c3d":
            from vidcap.features.backbones.c3d import load
        case "googlenet":
            from vidcap.features.backbones.googlenet import load
        case "open_clip":
            from vidcap.features.backbones.open_clip import load
        case "timm":
            from vidcap.features.backbones.timm import load
        case "transformers":
            from vidcap.features.backbones.transformers import load
    backbone = load(name, weights, hardware.device(), dtype := hardware.compute_type(precision))
    if backbone.network is not None and quantised.is_used(precision):
        quantised.convert(backbone.network, bits=8)
    return replace(backbone, dtype=dtype)
