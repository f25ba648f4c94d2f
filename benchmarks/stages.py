"""Each stage as an engine runs it: in a process of its own, with its imports.

Small is the demo. Large has MSR-VTT's clips and captions, and trains the paper's second generator and its evaluator
for one epoch on generated features of the paper's sizes.
"""

import zlib

import numpy as np
import yaml

from benchmarks.harness import VIDCAP, Options, show_stage
from benchmarks.inputs import write_captions
from vidcap.data.captions import read_captions
from vidcap.features.arrays import save_arrays
from vidcap.recipes.job import Job, make_job
from vidcap.settings.schema import to_plain
from vidcap.stages.graph import STAGES

SPLITS = {"train": 6513, "val": 497, "test": 2990}
SIZES = {"dt": 5000, "gcnn": 2048}
RECIPE = {
    "generators": {"model2": {"init": ["dt"], "persist": ["gcnn", "category"], "depth": 2}},
    "training": {"max_epochs": 1},
    "evaluator": {"inputs": ["gcnn", "category"], "training": {"max_epochs": 1, "dropout": 0}},
}


def measure(options: Options) -> None:
    job = _msrvtt(options) if options.large else make_job(demo=True)
    (options.scratch / "params.yaml").write_text(yaml.safe_dump({"job": to_plain(job)}, sort_keys=False))
    items = {"extract": job.recipe.features, "generator": job.recipe.generators}
    for stage in ("plan", *(stage.name for stage in STAGES)):
        for item in items.get(stage, [""]):
            show_stage(f"{stage} {item}".strip(), [*VIDCAP, "stage", stage, item], options.scratch)


def _msrvtt(options: Options) -> Job:
    files = options.captions or [write_captions(options.scratch / "captions.csv", SPLITS, 12_000)]
    clips = read_captions(files)
    for name, size in SIZES.items():
        arrays = ((clip, _word_counts(" ".join(each.captions), size)) for clip, each in clips.items())
        save_arrays(options.scratch / f"{name}.npz", arrays)
    (recipe := options.scratch / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    features = [f"{name}={options.scratch / name}.npz" for name in SIZES]
    return make_job(captions=list(map(str, files)), features=features, recipe=str(recipe))


def _word_counts(text: str, size: int) -> np.ndarray:
    """A feature that gives the captions away, so that one epoch teaches sentences of a usual length."""
    counts = np.bincount([zlib.crc32(word.encode()) % size for word in text.split()], minlength=size)
    return np.sqrt(counts, dtype=np.float32)
