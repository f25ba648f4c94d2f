"""Validation and one epoch's data loading on precomputed features: MSR-VTT's size, and ten times that."""

import base64
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Options, fastest, show_stage
from benchmarks.inputs import CAPTIONS_EACH, write_captions
from vidcap.data.copies import Signature, suspects
from vidcap.features.arrays import save_arrays
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.helpers.layout import Layout

ROWS, SIZE = 8, 512


def measure(options: Options) -> None:
    clips, folder = 100_000 if options.large else 10_000, options.scratch
    random = np.random.default_rng(0)
    save_arrays(folder / "x.npz", ((f"c{at}", random.random((ROWS, SIZE), "f").astype("e")) for at in range(clips)))
    write_captions(folder / "captions.csv", {"train": clips * 9 // 10, "val": clips // 10}, 30_000)
    job = make_job(captions=[str(folder / "captions.csv")], features=[f"x={folder / 'x.npz'}"], recipe="clip")
    _time_the_search_for_copies(clips)
    wiring.start(job, Layout.of_workspace(folder), "scale")
    print(f"  {clips:,} clips of {ROWS} x {SIZE} numbers, with {clips * CAPTIONS_EACH:,} captions")
    for step in ("validate", "codebooks", "extract x", "corpus", "epoch"):
        show_stage(step, [sys.executable, "-m", __name__, folder, *step.split()])


def _time_the_search_for_copies(clips: int) -> None:
    """Signatures of random smooth pictures, whose spectrum falls as that of video does. One in 100 is a copy."""
    random = np.random.default_rng(0)
    size = 432
    pixels = (
        128
        + (random.normal(size=(clips, size)) * 500 / np.arange(1, size + 1) ** 0.75)
        @ np.linalg.qr(random.normal(size=(size, size))).Q
    )
    train, planted = clips * 4 // 5, clips // 100
    pixels[:planted] = pixels[train : train + planted] + random.normal(0, 4, (planted, size))
    signatures = [Signature(300, 20, base64.b64encode(row).decode()) for row in pixels.clip(0, 255).astype(np.uint8)]
    pairs: set[tuple[int, int]] = set()
    (seconds,) = fastest(lambda: pairs.update(suspects(signatures[:train], signatures[train:])), repeats=1)
    found = sum((clip, clip) in pairs for clip in range(planted))
    print(f"  the search for copies: {seconds:.1f} s, {len(pairs):,} suspects, {found:,} of {planted:,} copies")


def load_one_epoch(layout: Layout) -> None:
    """All that training does with its data, without the network."""
    from vidcap import hardware
    from vidcap.models.inputs import Inputs
    from vidcap.models.training.examples import Examples
    from vidcap.settings.sections import Training
    from vidcap.stages.corpus import read_training_data

    inputs = Inputs({"x": (ROWS, SIZE)}, [], Training())
    examples = Examples(inputs, read_training_data(layout, ["x"])[0])
    inputs.fit(examples.tensors)
    for batch in examples.batches(Training.batch):
        examples.batch(batch, hardware.device())


if __name__ == "__main__":
    workspace = Layout.of_workspace(Path(sys.argv[1]))
    load_one_epoch(workspace) if sys.argv[2] == "epoch" else wiring.run_stage(workspace, *sys.argv[2:])
