"""The metrics of training and the gate, beside pycocoevalcap's, from tokenized text."""

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import captions
from vidcap.scoring.per_clip import References


def measure(options: Options) -> None:
    clips = 2990 if options.large else 100
    texts = captions(21 * clips, 8000)
    said = {clip: texts[clip : clip + 1] for clip in range(clips)}
    truth = {clip: texts[clips + clip :: clips] for clip in range(clips)}
    results = {}

    def ours() -> None:
        references = References([[text.split() for text in clip] for clip in truth.values()])
        results["ours"] = list(references.score([text.split() for (text,) in said.values()]).totals().values())

    def theirs() -> None:
        bleu = Bleu(4).compute_score(truth, said, verbose=0)[0][3]
        results["theirs"] = [bleu, Rouge().compute_score(truth, said)[0], Cider().compute_score(truth, said)[0]]

    seconds = fastest(ours, theirs, repeats=2)
    show(f"BLEU-4, ROUGE-L and CIDEr of {clips:,} clips", 1, "", seconds[0], "pycocoevalcap", seconds[1])
    gap = max(abs(a - b) for a, b in zip(*results.values(), strict=True))
    print(f"  largest difference: {gap:.1e}")
    assert gap < 1e-6
