"""A trained LSTM's captions: its beams, and samples."""

from collections import Counter
from functools import partial
from itertools import chain
from pathlib import Path

from vidcap import hardware
from vidcap.data.text import sentence
from vidcap.models.data import Clips
from vidcap.models.generators.base import Proposal
from vidcap.models.generators.lstm import SPELLING, TUNED, WEIGHTS, Lstm
from vidcap.models.generators.lstm.network import Context, LstmNetwork
from vidcap.models.generators.lstm.search import beam_search, sample, shared_draws
from vidcap.models.generators.lstm.spelling import Spelling
from vidcap.models.training.checkpoint import load_network
from vidcap.models.vocabulary import Vocabulary
from vidcap.settings.sections import Pool, Training


class LstmProposer:
    def __init__(self, design: Lstm, folder: Path, vocabulary: Vocabulary, max_words: int) -> None:
        self._vocabulary, self._max_words = vocabulary, max_words
        # Before format 3, a model wrote its words in lower case with spaces between them.
        self._write = Spelling.load(folder / SPELLING).write if (folder / SPELLING).exists() else sentence
        build = partial(LstmNetwork, design, Training(), words=len(vocabulary))
        files = [TUNED, WEIGHTS] if design.self_critical else [WEIGHTS]
        self._networks = [load_network(build, folder / file) for file in files]
        self.categories = self._networks[0].inputs.categories

    def propose(self, clips: Clips, pool: Pool, seed: int) -> list[Proposal]:
        """The best caption comes from the tuned weights, if there are any.

        Samples stand for what people would say, so they come from the weights that were trained on likelihood.
        """
        if pool.all_beams:
            offers = [self._beams(network, clips, pool.beam) for network in self._networks]
        else:
            offers = [[beam[:1] for beam in self._beams(self._networks[0], clips, pool.beam)]]
        if pool.samples:
            offers.append(self._samples(self._networks[-1], clips, pool.samples, seed))
        return [Proposal(clip[0][0], Counter(chain(*clip))) for clip in zip(*offers, strict=True)]

    def _beams(self, network: LstmNetwork, clips: Clips, width: int) -> list[list[str]]:
        beams, log_probs = beam_search(network, _context(network, clips), len(clips), width, self._max_words)
        found = log_probs.isfinite().sum(dim=1).tolist()
        return [self._texts(beam[:count]) for beam, count in zip(beams.tolist(), found, strict=True)]

    def _samples(self, network: LstmNetwork, clips: Clips, count: int, seed: int) -> list[list[str]]:
        drawn = sample(network, _context(network, clips), len(clips), count, self._max_words, shared_draws(count, seed))
        return [self._texts(clip) for clip in drawn.tolist()]

    def _texts(self, rows: list[list[int]]) -> list[str]:
        texts = {row: self._write(self._vocabulary.decode(row)) for row in set(map(tuple, rows))}
        return [texts[tuple(row)] for row in rows]


def _context(network: LstmNetwork, clips: Clips) -> Context:
    return network.context({name: each.to(hardware.device()) for name, each in network.inputs.tensors(clips).items()})
