"""C3D (Tran and others, 2015) up to fc7, with Sports-1M weights in either common layout."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.data.video import Fit
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import Backbone, fill
from vidcap.features.backbones.weights import BARE_WEIGHTS

_CHANNELS = {"1": 64, "2": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}


class C3D(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        inputs = 3
        for name, channels in _CHANNELS.items():
            self.add_module(f"conv{name}", nn.Conv3d(inputs, channels, 3, padding=1))
            inputs = channels
        self.fc6 = nn.Linear(8192, 4096)
        self.fc7 = nn.Linear(4096, 4096)

    def forward(self, segments: Tensor) -> Tensor:
        """(batch, 16, 3, 112, 112) -> (batch, 4096)"""
        x = segments.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)
        for name in _CHANNELS:
            x = self.get_submodule(f"conv{name}")(x)
            if not name.endswith("a"):
                x = F.max_pool3d(x, (1, 2, 2) if name == "1" else 2, padding=(0, 1, 1) if name == "5b" else 0)
            x = x.relu_()  # ReLU commutes with max pooling, and is cheaper after it
        return self.fc7(self.fc6(x.flatten(1)).relu_()).relu_()


def load(name: str, weights: Assets, device: torch.device, dtype: torch.dtype) -> Backbone:
    stored = {key.removeprefix("backbone."): value for key, value in load_file(weights.folder / BARE_WEIGHTS).items()}
    renamed = {
        key.replace(".conv.", ".").replace("conv1a", "conv1").replace("conv2a", "conv2"): value
        for key, value in stored.items()
    }
    network = C3D()
    fill(network, renamed, "C3D")
    network.to(device, dtype, memory_format=torch.channels_last_3d).eval()  # type: ignore[call-overload]
    # Each port was published with its own preprocessing of RGB from 0 to 255.
    if "conv1a.conv.weight" in stored:  # mmaction2
        return Backbone(network, Fit(scale=128, crop=112), (104 / 255, 117 / 255, 128 / 255), [1 / 255] * 3, frames=16)
    return Backbone(network, Fit(scale=112, crop=112), [0.0] * 3, [1 / 255] * 3, frames=16)
