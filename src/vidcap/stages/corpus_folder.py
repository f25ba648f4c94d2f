"""Read the `corpus` stage's output. It is apart from the stage, so that training's key covers less code."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from vidcap.models.vocabulary import Sentences, Vocabulary
from vidcap.storage import opened, read_json


class Corpus:
    def __init__(self, folder: Path) -> None:
        self._folder = opened(folder, "corpus")
        stored = read_json(folder / "corpus.json")
        self.splits: dict[str, list[str]] = stored["splits"]
        self.categories: dict[str, list[str | None]] = stored["categories"]  # by split, for each clip
        self.vocabulary = Vocabulary(stored["vocabulary"])
        self.excluded: dict[str, str] = stored["excluded"]  # clips that validated, but then failed to extract

    def sentences(self, split: str) -> Sentences:
        return Sentences(**load_file(self._folder / f"{split}.safetensors"))

    def lexicon(self, feature: str) -> np.ndarray:
        return np.asarray(np.load(self._folder / f"lexicon-{feature}.npy"))

    def key(self, model: str) -> str:
        """A fingerprint of exactly what one model's training reads. It excludes `self_critical`, which adds a phase."""
        return str(read_json(self._folder / "keys" / f"{model}.json")["key"])
