"""Tell whether a clip shows anything. A model captions a black screen or static as fluently as a real scene."""

import numpy as np

from vidcap.data.video import Clip, Fit, Sampling, sample_together

SAMPLING = Sampling(Fit(stretch=(32, 32)), frames=4)

_FLAT = 8  # levels of 255, between the darkest and the brightest pixel
_UNRELATED = 0.5  # the correlation of neighbouring pixels, which scaling alone takes to 0.3


def is_blank(clip: Clip) -> bool:
    """Whether each of a few frames is one colour or noise. Decoding stops at the first that is neither."""
    return not any(_shows_something(frame) for _, frame in sample_together(clip, [SAMPLING]))


def _shows_something(frame: np.ndarray) -> bool:
    if np.ptp(frame, axis=(0, 1)).max() < _FLAT:
        return False
    pixels = frame - frame.mean(axis=(0, 1))
    alike = max((pixels[1:] * pixels[:-1]).mean(), (pixels[:, 1:] * pixels[:, :-1]).mean())
    return bool(alike > _UNRELATED * np.square(pixels).mean())
