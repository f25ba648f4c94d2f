"""A toy kind of generator: it says the first caption of the nearest training clip, as it was written."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from vidcap.models.generators.base import Generator, Proposal
from vidcap.storage import read_json, write_json


@dataclass(frozen=True, kw_only=True)
class Nearest(Generator):
    kind: str = "nearest"
    reads: tuple[str, ...]

    INPUTS = ("reads",)

    def points(self, clips):
        return np.hstack([np.mean(clips.features[name], axis=1) for name in self.reads])

    def fit(self, job, folder):
        captions = [clip[0] for clip in job.train.captions]
        write_json(folder / "clips.json", [self.points(job.train.clips).tolist(), captions])
        return {"curves": {}, "results": {"clips": len(captions)}}

    def load(self, folder, vocabulary, max_words):
        return Lookup(self, *read_json(folder / "clips.json"))


@dataclass
class Lookup:
    design: Nearest
    points: list
    captions: list
    categories = ()

    def propose(self, clips, pool, seed):
        nearest = np.linalg.norm(self.design.points(clips)[:, None] - self.points, axis=2).argmin(axis=1)
        return [Proposal(self.captions[at], Counter([self.captions[at]])) for at in nearest]
