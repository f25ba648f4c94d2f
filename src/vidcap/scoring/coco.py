"""The scores that are reported, from pycocoevalcap's scorers, so that they compare with published ones."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vidcap.data.text import tokenize
from vidcap.scoring.meteor import Meteor

Scores = dict[str, float | None]


def score(systems: Iterable[Sequence[str]], references: Sequence[Sequence[str]], meteor: Meteor) -> Iterator[Scores]:
    """Each system has one caption for each clip. CIDEr weighs words by clip, so it needs two clips."""
    truth = {index: [" ".join(tokenize(caption)) for caption in clip] for index, clip in enumerate(references)}
    with ThreadPoolExecutor(1) as java:  # METEOR is computed while Python computes the other metrics
        for captions in systems:
            lines = [" ".join(tokenize(caption)) for caption in captions]
            pending = java.submit(meteor.score, lines, list(truth.values()))
            predicted = {index: [line] for index, line in enumerate(lines)}
            bleu = float(Bleu(4).compute_score(truth, predicted, verbose=0)[0][3])
            rouge = float(Rouge().compute_score(truth, predicted)[0])
            cider = float(Cider().compute_score(truth, predicted)[0]) if len(predicted) > 1 else None
            meteors = pending.result()
            yield {"BLEU-4": bleu, "METEOR": meteors[-1] if meteors else None, "ROUGE-L": rouge, "CIDEr": cider}
