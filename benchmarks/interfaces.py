"""What a user waits for: the command, both engines, the Python API and the server.

Small is the demo's own recipe; large is the demo's clips with the `clip` recipe, whose model is the size of a real one.
"""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from benchmarks.harness import VIDCAP, Options, fastest, run_measured, show

DVC = [sys.executable, "-m", "dvc"]
_LOAD = (
    "import sys, torch, safetensors.torch as s\n"
    "[tensor.sum() for path in sys.argv[1:] for tensor in s.load_file(path).values()]"
)


def measure(options: Options) -> None:
    workspace = options.scratch / "workspace"
    recipe, overrides = (
        ("clip", ["features.clip.frames=2", "training.max_epochs=4"]) if options.large else ("quick", [])
    )
    run = [*VIDCAP, "run", "--demo", "--recipe", recipe, "--workspace", workspace, *(f"--set={o}" for o in overrides)]

    def versus(work: str, ours: list, baseline: str, theirs: list, cwd: Path | None = None) -> None:
        seconds = fastest(lambda: run_measured(ours), lambda: run_measured(theirs, cwd=cwd), repeats=2)
        show(work, 1, "", seconds[0], baseline, seconds[1])

    versus("vidcap --help", [*VIDCAP, "--help"], "an empty Python", [sys.executable, "-c", ""])
    show("a first run with DVC", 1, "", run_measured(run)[0])
    versus("a rerun with nothing to do", run, "`dvc repro` there", [*DVC, "repro"], workspace)
    (empty := options.scratch / "empty").mkdir()
    (empty / "dvc.yaml").write_text("stages: {nothing: {cmd: 'true'}}")
    run_measured([*DVC, "init", "--no-scm"], cwd=empty)
    show("`dvc repro` of one empty stage", 1, "", *fastest(lambda: run_measured([*DVC, "repro"], cwd=empty)))

    clip, (model,) = workspace / "demo" / "unseen.mp4", workspace.glob("mlartifacts/*/artifacts/model")
    load = [sys.executable, "-c", _LOAD, *model.rglob("*.safetensors")]
    caption = [*VIDCAP, "caption", clip, "--workspace", workspace, "--model", "1"]
    versus("vidcap caption, one clip from cold", caption, "importing torch and reading the weights", load)

    clips = sorted((workspace / "demo" / "videos").iterdir())[:32]
    _api(workspace, clips)
    _server(workspace, clips)
    if not options.large:
        _kubeflow(options.scratch)


def _api(workspace: Path, clips: list[Path]) -> None:
    from vidcap import Captioner

    captioner = Captioner.load(1, workspace)
    one, many = fastest(lambda: captioner.caption(clips[:1]), lambda: captioner.caption(clips), repeats=2)
    show("Captioner.caption, one clip", 1, "clips", one)
    show(f"Captioner.caption, {len(clips)} clips", len(clips), "clips", many)


def _server(workspace: Path, clips: list[Path]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(clip: Path) -> None:
        with urlopen(f"http://127.0.0.1:{port}/caption", clip.read_bytes()) as reply:
            assert b'"error":null' in reply.read()

    serve = [*VIDCAP, "serve", "--workspace", str(workspace), "--model", "1", "--port", str(port)]
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server, ThreadPoolExecutor(8) as clients:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    post(clips[0])
                    break
                time.sleep(0.2)
            one, many = fastest(lambda: post(clips[0]), lambda: list(clients.map(post, clips)), repeats=2)
        finally:
            server.terminate()
    show("vidcap serve, one client", 1, "clips", one)
    show("vidcap serve, eight clients", len(clips), "clips", many)


def _kubeflow(scratch: Path) -> None:
    from contextlib import redirect_stdout

    from huggingface_hub.constants import HF_HUB_CACHE
    from kfp import components, local

    from vidcap.pipelines.cluster import load_cluster
    from vidcap.pipelines.training import compile_pipeline
    from vidcap.recipes.job import make_job

    (volume := scratch / "volume").mkdir()
    os.environ |= {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db", "HF_HUB_CACHE": HF_HUB_CACHE}
    pipeline = components.load_component_from_text(
        compile_pipeline(load_cluster(mount=str(volume)), make_job(demo=True))
    )
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(scratch / "artifacts"))
    with (scratch / "log").open("w") as log, redirect_stdout(log):
        seconds = fastest(pipeline, repeats=1)
    show("a first run with kfp.local", 1, "", *seconds)
