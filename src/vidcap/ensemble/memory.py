"""What the picker remembers of the training clips: how rare each phrase is, and which captions went with what."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.data.text import words
from vidcap.models.inputs import directions
from vidcap.models.training.checkpoint import load_groups, save_groups
from vidcap.scoring.cider import Idf

Features = Mapping[str, Sequence[np.ndarray]]


@dataclass(frozen=True)
class Memory:
    idf: Idf
    centres: dict[str, Tensor]  # by feature, the mean of the training clips' directions
    places: dict[str, Tensor]  # by feature, each training clip's direction from that centre
    captions: list[list[str]]  # empty unless the pool takes neighbours' captions
    match_centres: dict[str, Tensor]  # as `centres`, for the features whose text encoders weigh the votes

    @classmethod
    def fit(cls, captions: Sequence[Sequence[str]], features: Features, matched: Features) -> "Memory":
        """`features` are those that neighbours are found by; with none, no caption is kept."""
        idf = Idf.of_clips(len(captions), lambda clip: [words(caption) for caption in captions[clip]])
        towards = {name: directions(arrays) for name, arrays in features.items()}
        centres = {name: each.mean(dim=0) for name, each in towards.items()}
        places = {name: F.normalize(each - centres[name]) for name, each in towards.items()}
        match_centres = {name: directions(arrays).mean(dim=0) for name, arrays in matched.items()}
        return cls(idf, centres, places, [list(clip) for clip in captions] if features else [], match_centres)

    def neighbours(self, features: Features, count: int) -> list[list[int]]:
        """For each clip, the nearest training clips, by the sum of the features' cosines."""
        cosines = [
            F.normalize(directions(features[name]) - self.centres[name]) @ places.T
            for name, places in self.places.items()
        ]
        ranked = torch.stack(cosines).sum(dim=0).argsort(dim=1, descending=True, stable=True)
        return list(ranked[:, :count].tolist())

    def save(self, path: Path) -> None:
        idf = {"keys": torch.from_numpy(self.idf.keys.view(np.int64)), "counts": torch.from_numpy(self.idf.clip_counts)}
        text = torch.frombuffer(bytearray(json.dumps(self.captions).encode()), dtype=torch.uint8)
        groups = {"idf": idf, "centres": self.centres, "places": self.places, "captions": {"json": text}}
        save_groups(path, groups | {"match_centres": self.match_centres}, {"clips": self.idf.clips})

    @classmethod
    def load(cls, path: Path) -> "Memory":
        groups, note = load_groups(path)
        idf = Idf(groups["idf"]["keys"].numpy().view(np.uint64), groups["idf"]["counts"].numpy(), note["clips"])
        captions = json.loads(groups["captions"]["json"].numpy().tobytes())
        return cls(idf, groups["centres"], groups["places"], captions, groups["match_centres"])
