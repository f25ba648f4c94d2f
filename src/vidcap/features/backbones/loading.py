"""Load a backbone onto the device, importing only its own library."""

from functools import lru_cache
from importlib import import_module

from vidcap import hardware
from vidcap.features.backbones.base import Backbone
from vidcap.features.backbones.weights import Assets, family_of


@lru_cache(maxsize=4)
def load_backbone(name: str, weights: Assets, precision: str) -> Backbone:
    family = import_module(f"{__package__}.{family_of(name)}")
    backbone: Backbone = family.load(name, weights.folder, hardware.device(), hardware.compute_type(precision))
    return backbone
