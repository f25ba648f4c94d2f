"""The scores that are reported, from pycocoevalcap's scorers, so that they compare with published ones."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vidcap.data.text import tokenize
from vidcap.scoring.meteor import Meteor

Scores = dict[str, float | None]


def score(captions: Sequence[str], references: Sequence[Sequence[str]], meteor: Meteor) -> Scores:
    """One caption for each clip, against that clip's references. CIDEr weighs words by clip, so it needs two."""
    said = {index: [" ".join(tokenize(caption))] for index, caption in enumerate(captions)}
    truth = {index: [" ".join(tokenize(caption)) for caption in clip] for index, clip in enumerate(references)}
    bleu = float(Bleu(4).compute_score(truth, said, verbose=0)[0][3])
    rouge = float(Rouge().compute_score(truth, said)[0])
    cider = float(Cider().compute_score(truth, said)[0]) if len(said) > 1 else None
    meteors = meteor.score([line for (line,) in said.values()], list(truth.values()))
    return {"BLEU-4": bleu, "METEOR": meteors[-1] if meteors else None, "ROUGE-L": rouge, "CIDEr": cider}
