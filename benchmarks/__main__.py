"""python -m benchmarks [PART ...]: each part runs in a process of its own, whose peak memory is reported."""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Options, run_measured
from vidcap.hardware import has_cuda, tune_process

PARTS = (
    "models",
    "scoring",
    "features",
    "spans",
    "trajectories",
    "stages",
    "interfaces",
    "pretrained",
    "trained",
    "tuning",
    "archive",
    "scale",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
parser.add_argument("--size", choices=("small", "large"), action="append", help="default: both")
parser.add_argument("--peer", type=Path, help="a checkout of ruotianluo/self-critical.pytorch")
parser.add_argument("--data", type=Path, help="real clips: trajectories/, and videos/ in weizmann, msvd and msrvtt-800")
parser.add_argument("--captions", type=Path, action="append", default=[], help="an MSR-VTT file, for the large stages")
parser.add_argument("--gguf", type=Path, help="a folder of model.gguf and mmproj.gguf, for llama-server")
parser.add_argument("--model", type=Path, help="a model's folder, for the part `trained`")
parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"unknown parts: {', '.join(unknown)}")

if arguments.child:
    with tempfile.TemporaryDirectory() as scratch:
        tune_process()  # as the command does; the baselines in this process gain from it too
        given = {name: getattr(arguments, name) for name in ("peer", "data", "captions", "gguf", "model")}
        options = Options(arguments.size == ["large"], Path(scratch), **given)
        import_module(f"benchmarks.{arguments.parts[0]}").measure(options)
    sys.exit()

failed, data = False, ["--data", arguments.data] if arguments.data else []
for part in arguments.parts or PARTS:
    if part == "trajectories":
        flags = ["--device", "cuda" if has_cuda() else "cpu", *data]
        commands = {part: [Path(__file__).with_name("trajectories.py"), *flags]}
    else:
        paths = [f"--{name}={path}" for name in ("peer", "gguf", "model") if (path := getattr(arguments, name))]
        child = ["-m", "benchmarks", part, "--child", *paths, *data, *(f"--captions={x}" for x in arguments.captions)]
        commands = {f"{part}, {size}": [*child, "--size", size] for size in arguments.size or ("small", "large")}
    for title, command in commands.items():
        print(f"\n{title}", flush=True)
        try:
            print(
                f"  peak memory of any one process: {run_measured([sys.executable, *command], quiet=False)[1]:,.0f} MB"
            )
        except subprocess.CalledProcessError:
            failed = True
sys.exit(failed)
