"""Load a backbone onto the device, from a recording of its pass if this machine has made one.

Importing timm, open_clip or transformers takes three times as long as importing torch, and they load text towers
that captioning never uses. A recording gives the same values to the last bit, and is only a cache.
"""

from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vidcap import hardware
from vidcap.data.video import Fit
from vidcap.features.backbones.base import Backbone, TextEncoder
from vidcap.features.backbones.recording import Forward, Recording, record
from vidcap.features.backbones.weights import LIBRARIES, Assets, family_of
from vidcap.software import code_hash, installed_versions
from vidcap.storage import cache_folder, digest, read_json, write_json


@lru_cache(maxsize=4)
def load_backbone(name: str, weights: Assets, precision: str) -> Backbone:
    return _Loader(name, weights, precision).backbone()


class _Loader:
    def __init__(self, name: str, weights: Assets, precision: str) -> None:
        self._name, self._weights = name, weights
        self._device, self._dtype = hardware.device(), hardware.compute_type(precision)
        software = [code_hash("features.backbones.loading"), installed_versions(LIBRARIES)]
        key = digest([name, weights.hash, weights.format, str(self._device), str(self._dtype), software])
        self._cache = cache_folder() / "backbones" / key[:32]
        self._passes: dict[object, Forward] = {}

    @cached_property
    @torch.inference_mode(False)  # it may first be wanted during a pass
    def _built(self) -> Backbone:
        match family_of(self._name):  # each imports a library that takes seconds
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
        return load(self._name, self._weights, self._device, self._dtype)

    def backbone(self) -> Backbone:
        try:
            facts = read_json(self._cache / "facts.json")
        except (OSError, ValueError):
            built = self._built
            facts = {"fit": asdict(built.fit), "text": bool(built.text)}
            facts |= {"mean": built.mean, "std": built.std, "frames": built.frames}
            with suppress(OSError):
                write_json(self._cache / "facts.json", facts)
        fit = Fit(**facts["fit"] | {"stretch": tuple(facts["fit"]["stretch"] or ()) or None})
        return Backbone(self._forward, **facts | {"fit": fit, "text": self._text if facts["text"] else None})

    def _text(self) -> TextEncoder:
        assert self._built.text
        return self._built.text()

    def _forward(self, pixels: Tensor) -> Tensor:
        layout = pixels.shape, pixels.stride()
        if layout not in self._passes:
            self._passes[layout] = self._pass_for(pixels, self._cache / f"{digest(layout)[:16]}.safetensors")
        return self._passes[layout](pixels)

    def _pass_for(self, pixels: Tensor, file: Path) -> Forward:
        with suppress(OSError, SafetensorError):
            if "_built" in vars(self) and file.exists():
                return self._built.forward
            return Recording(file, self._stored())
        refused = file.with_suffix(".unrecordable")  # so that no later process spends passes on trying
        with suppress(OSError):  # a cache that cannot be written only costs time
            if not refused.exists():
                record(self._built.forward, pixels, self._stored(), file)
                if not file.exists():
                    refused.touch()
        return self._built.forward

    def _stored(self) -> dict[str, Tensor]:
        """Mapped, so only what is used is read."""
        files = sorted(self._weights.folder.glob("*.safetensors"))
        return {f"{file.name}/{key}": tensor for file in files for key, tensor in load_file(file).items()}
