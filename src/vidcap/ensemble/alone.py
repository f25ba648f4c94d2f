"""One generator in the place of an ensemble, with nothing to pick from."""

from collections.abc import Iterator, Sequence

from vidcap.ensemble.ensemble import Candidate, Choice
from vidcap.models.data import Clips
from vidcap.models.generators.base import Proposer
from vidcap.settings.sections import Pool


class Alone:
    categories: Sequence[str] = ()

    def __init__(self, name: str, proposer: Proposer) -> None:
        self._name, self._proposer = name, proposer

    def choose(self, clips: Clips) -> Iterator[Choice]:
        """With no clips to calibrate on, the confidence is the generator's own likelihood."""
        for proposal in self._proposer.propose(clips, Pool(), 0):
            confidence = proposal.likelihood and round(proposal.likelihood, 3)
            yield Choice([Candidate(proposal.best, 1.0, [self._name])], {self._name: proposal.best}, confidence)
