"""Check vidcap's sizing and normalisation of frames against those of the backbone's own library."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image
from torch import Tensor

from vidcap.errors import VidcapError
from vidcap.features.backbones.base import Backbone

_TOLERANCE = 3  # of 255 levels, which covers the rounding of sizes and the choice of interpolation


def check_preprocessing(name: str, backbone: Backbone, own: Callable[[Image.Image], Tensor]) -> None:
    """`own` gives a (3, height, width) input. Each pixel of the probes has its position as its colour."""
    for width, height in ((640, 360), (300, 400)):
        x, y = np.meshgrid(np.linspace(20, 235, width), np.linspace(20, 235, height))
        probe = np.dstack([x, y, np.full_like(x, 60)]).round().astype(np.uint8)
        ours = backbone.fit.cut(cv2.resize(probe, backbone.fit.size(width, height)))
        theirs = 255 * (own(Image.fromarray(probe)).movedim(0, -1).numpy() * backbone.std + backbone.mean)
        if ours.shape != theirs.shape or abs(ours - theirs).max() > _TOLERANCE:
            raise VidcapError(
                f"{name} prepares its pictures in a way that vidcap does not reproduce, such as padding or a crop "
                "that is not square. Choose another backbone."
            )
