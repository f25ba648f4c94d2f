"""What each ingredient of the default recipe adds: python -m benchmarks.quality --videos DIR --captions FILE

Each row runs the pipeline's stages up to scoring. Rows share features and trained networks through the workspace.
"""

import argparse
from pathlib import Path

import numpy as np

from vidcap.local.workspace import open_workspace, workspace_lock
from vidcap.recipes.job import Job, make_job
from vidcap.scoring import METRICS
from vidcap.stages import wiring
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import read_json

_PAPER = [  # its generator, training and evaluator, on the lstm recipe's features
    *("words=null", "training=null", "pool=null", "generators=null", "evaluator.training=null"),
    "generators.a={init: [siglip], persist: [clip, category], depth: 1}",
    "generators.b={init: [clip], persist: [siglip, category], depth: 2}",
]
_ONE = ["generators.second=null"]
_BEST_BEAM = [*_ONE, "pool=null"]
_UNTUNED = [*_BEST_BEAM, "generators.first.self_critical=false"]
ROWS = {
    "paper": ("the paper's design: generators of depth 1 and 2, and the evaluator", "lstm", _PAPER),
    "training": (
        "one generator on CLIP, with the lstm recipe's training",
        "clip",
        [*_UNTUNED, "generators.first.match=[]"],
    ),
    "match": ("+ word matches", "clip", _UNTUNED),
    "tuning": ("+ self-critical training", "clip", _BEST_BEAM),
    "consensus": (
        "+ consensus over beams and samples",
        "clip",
        [*_ONE, "pool.evaluator_weight=0"],
    ),
    "siglip": ("+ a second generator, on SigLIP", "lstm", ["pool.evaluator_weight=0"]),
    "lstm": ("+ the evaluator's weights: `lstm`", "lstm", []),
    "neighbours": ("`lstm` with `pool.neighbours=8`", "lstm", ["pool.neighbours=8"]),
    "clip": ("the same on CLIP alone: `clip`", "clip", []),
    "default": ("`lstm` + the pretrained generator and CLIP's text encoder: `default`", "default", []),
}


def score(job: Job, layout: Layout) -> dict:
    wiring.start(job, layout, "quality")
    steps = [("validate",), ("codebooks",), *(("extract", name) for name in job.recipe.features), ("corpus",)]
    for step in (*steps, *(("generator", name) for name in job.recipe.generators), ("evaluator",), ("ensemble",)):
        wiring.run_stage(layout, *step)
    return read_json(layout.output("ensemble") / "scores.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--videos", required=True)
    parser.add_argument("--captions", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workspace", type=Path, default=Path("workspace"))
    arguments = parser.parse_args()
    layout = open_workspace(arguments.workspace)
    print("| | seeds | CIDEr val | CIDEr test | " + " | ".join(METRICS) + " | CIDEr of members |")
    for title, recipe, overrides in (ROWS[row] for row in arguments.rows or ROWS):
        runs = []
        for seed in arguments.seeds:
            data = {"videos": arguments.videos, "captions": [arguments.captions]}
            with workspace_lock(layout):
                runs.append(score(make_job(**data, recipe=recipe, overrides=[*overrides, f"seed={seed}"]), layout))

        def mean(metric: str, splits: tuple = ("val", "test"), members: bool = False, runs: list = runs) -> str:
            generators = [name for name in runs[0]["val"] if name != "ensemble" and not name.endswith(" untuned")]
            systems = [item for run in runs for split in splits for item in run[split].items()]
            values = [scores[metric] for name, scores in systems if name in (generators if members else ["ensemble"])]
            return "n/a" if None in values else f"{np.mean(values):.3f}"

        cells = [mean("CIDEr", ("val",)), mean("CIDEr", ("test",)), *map(mean, METRICS), mean("CIDEr", members=True)]
        print(f"| {title} | {len(runs)} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
