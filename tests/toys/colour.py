"""A toy kind of feature: the mean colour of a few frames."""

from dataclasses import dataclass

import numpy as np

from vidcap.data.video import Fit, sample_frames
from vidcap.data.workers import results
from vidcap.features.extractor import Feature


@dataclass(frozen=True, kw_only=True)
class Colour(Feature):
    kind: str = "colour"
    frames: int = 2

    @classmethod
    def extract(cls, extractors, clips):
        return results(extractors[0].settings.mean_colours, clips)

    def mean_colours(self, clip):
        return [np.float32([frame.mean(axis=(0, 1)) for frame in sample_frames(clip, Fit(scale=16), self.frames)])]
