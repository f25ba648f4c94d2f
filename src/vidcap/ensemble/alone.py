"""One generator in the place of an ensemble, with nothing to pick from."""

import math
from collections.abc import Iterator, Sequence

from vidcap.ensemble.ensemble import Candidate, Choice
from vidcap.models.data import Clips
from vidcap.models.generators.base import Judge, Proposer
from vidcap.settings.sections import Pool


class Alone:
    categories: Sequence[str] = ()

    def __init__(self, name: str, proposer: Proposer) -> None:
        self._name, self._proposer = name, proposer

    def choose(self, clips: Clips) -> Iterator[Choice]:
        for index in range(len(clips)):
            clip = clips[index : index + 1]
            caption = self._proposer.propose(clip, Pool(), 0)[0].best
            yield Choice(
                [Candidate(caption, 1.0, [self._name])], {self._name: caption}, self._confidence(clip, caption)
            )

    def _confidence(self, clip: Clips, caption: str) -> float | None:
        """With no clips to calibrate on, it is the geometric mean of the chances of the caption's tokens."""
        if not isinstance(self._proposer, Judge):
            return None
        return round(math.exp(self._proposer.log_likelihoods(clip, [caption])[0]), 3)
