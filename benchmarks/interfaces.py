"""What a user waits for: the command, both engines, the Python API and the server.

Small is the demo. Large trains the lstm recipe briefly on the demo's clips, which gives a model with the real
backbones, and captions clips of MSR-VTT's size, in full HD, and of ten minutes.
"""

import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from benchmarks.harness import VIDCAP, Options, fastest, run_measured, show, show_stage
from benchmarks.inputs import write_video

DVC = [sys.executable, "-m", "dvc"]
# What a script without vidcap would do: load each backbone with its own library, and run it once.
_LOAD = """
import sys, torch
from pathlib import Path
for folder in map(Path, sys.argv[1:]):
    if (folder / "open_clip_config.json").exists():
        import open_clip
        network, frames = open_clip.create_model(f"local-dir:{folder}").encode_image, 8
    elif (folder / "preprocessor_config.json").exists():
        import transformers
        network, frames = transformers.AutoModel.from_pretrained(folder).get_image_features, 4
    elif (folder / "config.json").exists():
        import timm
        network, frames = timm.create_model(f"local-dir:{folder}", pretrained=True).eval(), 2
    else:
        continue
    with torch.inference_mode():
        network(torch.zeros(frames, 3, 224, 224))
"""


def measure(options: Options) -> None:
    os.environ["XDG_CACHE_HOME"] = str(options.scratch)  # as on a machine that has run nothing yet
    workspace = options.scratch / "workspace"
    recipe = ["--recipe", "lstm", "--set", "training.max_epochs=4"] * options.large
    run = [*VIDCAP, "run", "--demo", "--workspace", workspace, *recipe]

    _versus("vidcap --help", [*VIDCAP, "--help"], {"an empty Python": ([sys.executable, "-c", ""], None)})
    show_stage("a first run with DVC", run)
    _versus("a rerun with nothing to do", run, {"`dvc repro` in that workspace": ([*DVC, "repro"], workspace)})

    clips = sorted((workspace / "demo" / "videos").iterdir())[:32]
    others = {}
    if options.large:
        clips = [write_video(options.scratch / f"{at}.mp4", 320, 240, 450, at) for at in range(16)]
        others = {"5 s in full HD": (1920, 1080, 150), "10 minutes at 320x240": (320, 240, 18_000)}
    (model,) = workspace.glob("mlartifacts/*/artifacts/model")
    load = [sys.executable, "-c", _LOAD, *model.glob("artifacts/model/assets/*")]
    caption = [*VIDCAP, "caption", clips[0], "--workspace", workspace, "--model", "1"]
    _versus("vidcap caption, one clip from cold", caption, {"a plain script": (load, None)})
    _versus("the same from its folder", [*caption[:-1], model], {"a plain script": (load, None)})
    _from_mlflow_server(model, caption, load, options.scratch)

    others = {name: write_video(options.scratch / f"{name}.mp4", *at, 0) for name, at in others.items()}
    _api_and_server(workspace, clips, others)
    if not options.large:
        _kubeflow(options.scratch)


def _versus(work: str, ours: list, baselines: dict[str, tuple[list, Path | None]]) -> None:
    """Each baseline is a command, and the folder to give it in."""
    commands = [(ours, None), *baselines.values()]
    seconds, *theirs = fastest(*(partial(run_measured, command, cwd=cwd) for command, cwd in commands), repeats=5)
    for baseline, each in zip(baselines, theirs, strict=True):
        show(work, 1, "", seconds, baseline, each)


@contextmanager
def serving(command: list) -> Iterator[str]:
    """Start a server on a free port, and yield its URL once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command), "--port", str(port)], start_new_session=True, **quiet) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def post(url: str, clip: Path) -> None:
    with urlopen(f"{url}/caption", clip.read_bytes()) as reply:
        assert b'"error":null' in reply.read()


def _from_mlflow_server(model: Path, caption: list, load: list, scratch: Path) -> None:
    from mlflow import MlflowClient

    store = ["--backend-store-uri", f"sqlite:///{scratch}/server.db", "--artifacts-destination", scratch / "served"]
    mlflow = ["env", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false", sys.executable, "-m", "mlflow"]
    with serving([*mlflow, "server", *store, "--workers", 1]) as url:
        client = MlflowClient(url, url)
        run = client.create_run("0").info
        client.log_artifacts(run.run_id, str(model), "model")
        client.create_registered_model("vidcap")
        client.create_model_version("vidcap", f"{run.artifact_uri}/model", run.run_id)
        remote = ["env", f"MLFLOW_TRACKING_URI={url}", *caption]
        show_stage("the same with the model on an MLflow server, the first time", remote)
        _versus("the same again", remote, {"a plain script": (load, None)})


def _api_and_server(workspace: Path, clips: list[Path], others: dict[str, Path]) -> None:
    from vidcap import Captioner

    captioner = Captioner.load(1, workspace)
    for name, clip in others.items():
        show(f"Captioner.caption, {name}", 1, "", *fastest(partial(captioner.caption, clip)))
    with (
        serving([*VIDCAP, "serve", "--workspace", workspace, "--model", "1"]) as url,
        ThreadPoolExecutor(8) as clients,
    ):
        for name, chosen in (("one client", clips[:1]), ("eight clients", clips)):
            served, called = fastest(
                lambda chosen=chosen: list(clients.map(partial(post, url), chosen)),
                partial(captioner.caption, chosen),
                repeats=4,
            )
            show(f"vidcap serve, {name}", len(chosen), "clips", served, "Captioner.caption", called)


def _kubeflow(scratch: Path) -> None:
    from contextlib import redirect_stdout

    from huggingface_hub.constants import HF_HUB_CACHE
    from kfp import components, local

    from vidcap.pipelines.cluster import load_cluster
    from vidcap.pipelines.training import compile_pipeline
    from vidcap.recipes.job import make_job

    warnings.simplefilter("ignore")  # that pods' settings mean nothing here
    (volume := scratch / "volume").mkdir()
    os.environ |= {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db", "HF_HUB_CACHE": HF_HUB_CACHE}
    pipeline = components.load_component_from_text(
        compile_pipeline(load_cluster(mount=str(volume)), make_job(demo=True))
    )
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(scratch / "artifacts"))
    with (scratch / "log").open("w") as log, redirect_stdout(log):
        seconds = fastest(pipeline, repeats=1)
    show("a first run with kfp.local", 1, "", *seconds)
