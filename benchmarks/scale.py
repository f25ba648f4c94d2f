"""Validation and one epoch's data loading on precomputed features: MSR-VTT's size, and ten times that."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Options, show_stage
from benchmarks.inputs import CAPTIONS_EACH, write_captions
from vidcap.features.precomputed import save_arrays
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.layout import Layout

ROWS, SIZE = 8, 512


def measure(options: Options) -> None:
    clips, folder = 100_000 if options.large else 10_000, options.scratch
    random = np.random.default_rng(0)
    save_arrays(folder / "x.npz", ((f"c{at}", random.random((ROWS, SIZE), "f").astype("e")) for at in range(clips)))
    write_captions(folder / "captions.csv", {"train": clips * 9 // 10, "val": clips // 10}, 30_000)
    job = make_job(captions=[str(folder / "captions.csv")], features=[f"x={folder / 'x.npz'}"], recipe="clip")
    wiring.start(job, Layout.of_workspace(folder), "scale")
    print(f"  {clips:,} clips of {ROWS} x {SIZE} numbers, with {clips * CAPTIONS_EACH:,} captions")
    for step in ("validate", "codebooks", "extract x", "corpus", "epoch"):
        show_stage(step, [sys.executable, "-m", __name__, folder, *step.split()])


def load_one_epoch(layout: Layout) -> None:
    """All that training does with its data, without the network."""
    from vidcap import hardware
    from vidcap.features.table import FeatureTable
    from vidcap.models.inputs import Clips, Inputs
    from vidcap.models.objectives import Examples, Split
    from vidcap.recipes.settings import Training
    from vidcap.stages.corpus import Corpus

    corpus = Corpus(layout.output("corpus"))
    arrays = FeatureTable(layout.output("extract", "x")).arrays(corpus.splits["train"])
    inputs = Inputs({"x": (ROWS, SIZE)}, [], Training())
    examples = Examples(inputs, Split(Clips({"x": arrays}, corpus.categories["train"]), corpus.sentences("train")))
    inputs.fit(examples.tensors)
    for batch in examples.batches(Training.batch):
        examples.batch(batch, hardware.device())


if __name__ == "__main__":
    workspace = Layout.of_workspace(Path(sys.argv[1]))
    load_one_epoch(workspace) if sys.argv[2] == "epoch" else wiring.run_stage(workspace, *sys.argv[2:])
