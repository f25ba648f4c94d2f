"""A clip at a glance, for a page."""

import base64

import cv2
import numpy as np

from vidcap.data.video import Clip, Fit, sample_frames


def frame_strip(clip: Clip, side: int = 96) -> str:
    """Four frames side by side, as base64 JPEG."""
    strip = np.hstack(list(sample_frames(clip, Fit(scale=side), 4)))
    return base64.b64encode(cv2.imencode(".jpg", strip[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].data).decode()
