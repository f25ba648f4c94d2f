"""torchvision's GoogLeNet, up to the average of its last inception block."""

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models import GoogLeNet
from torchvision.models.googlenet import BasicConv2d

from vidcap.data.video import Fit
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import Backbone, fill
from vidcap.features.backbones.weights import BARE_WEIGHTS


def load(name: str, weights: Assets, device: torch.device, dtype: torch.dtype) -> Backbone:
    network = GoogLeNet(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    fill(network, load_file(weights.folder / BARE_WEIGHTS), "GoogLeNet")
    for block in list(network.eval().modules()):
        if isinstance(block, BasicConv2d):
            block.conv, block.bn = fuse_conv_bn_eval(block.conv, block.bn), nn.Identity()
    network.to(device, dtype, memory_format=torch.channels_last)
    # The weights expect -1 to 1, which torchvision reaches in two steps (`transform_input`).
    return Backbone(network, Fit(scale=256, crop=224), [0.5] * 3, [0.5] * 3)
