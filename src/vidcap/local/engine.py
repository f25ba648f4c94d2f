"""Run a job with DVC."""

import os
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from vidcap.errors import VidcapError
from vidcap.local.stage import FAILURE_FILE, LAUNCH
from vidcap.local.workspace import turn
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.recipes.schema import to_plain
from vidcap.stages.layout import Layout
from vidcap.stages.wiring import run_stage
from vidcap.storage import read_json, replacing, write_json
from vidcap.tracking.runs import end_run, open_run
from vidcap.tracking.store import named_uri

_NEARLY_FULL_BYTES = 64 * 2**20
# The stages after these run every time and need MLflow, which this process imports while DVC works.
_DVC_TARGETS, _LAST_STAGES = ("push", "ensemble"), ("register", "promote")
_DVC_FILES = {
    ".dvc/config": "[core]\n    no_scm = true\n    check_update = false\n",
    ".dvcignore": "/*/\n!/outputs/\n.draft-*\n",
}


def run(job: Job, layout: Layout) -> dict[str, Any]:
    """Returns the `promote` stage's result."""
    launch, current = uuid.uuid4().hex, layout.state / "running.json"
    with turn(layout) as lock:
        _prepare(job, layout)
        unfinished = read_json(current) if current.exists() else None
        write_json(current, [job.experiment, launch])
        dvc = _start_dvc(layout, launch, lock)
        try:
            try:  # while DVC starts; no stage needs MLflow until the model is trained
                if unfinished:
                    end_run(layout.workspace, unfinished[0], unfinished[1], "KILLED")
                open_run(layout.workspace, job.experiment, launch)
            except (VidcapError, OSError) as error:
                say(f"{error}\nGoing on: MLflow is needed again only to register the model.")
            _relay(dvc)
        except BaseException:
            _stop(dvc)
            raise
        try:
            if dvc.returncode:
                raise VidcapError(_failure(layout, dvc.returncode))
            for stage in _LAST_STAGES:
                run_stage(layout, stage)
        except Exception as error:
            with suppress(VidcapError, OSError):
                end_run(layout.workspace, job.experiment, launch, "FAILED", str(error))
            raise
        current.unlink()
        result: dict[str, Any] = read_json(layout.output("promote") / "result.json")
        return result


def _failure_file(layout: Layout) -> Path:
    """Where a stage leaves its error for `run` to raise."""
    return layout.state / "failure.txt"


def _prepare(job: Job, layout: Layout) -> None:
    # -P keeps the workspace's own folders from shadowing modules.
    params = {"launcher": f"{shlex.quote(sys.executable)} -P -m vidcap", "job": to_plain(job)}
    files = {
        "dvc.yaml": Path(__file__).with_name("dvc.yaml").read_text(),
        "params.yaml": yaml.safe_dump(params, sort_keys=False),
        **{name: text for name, text in _DVC_FILES.items() if not (layout.workspace / name).exists()},
    }
    for name, text in files.items():
        with replacing(layout.workspace / name) as draft:
            draft.write_text(text, "utf-8")
    _failure_file(layout).unlink(missing_ok=True)
    if (layout.state / "running.json").exists():
        # DVC writes these in place, so the run that died may have torn them. Its run cache brings back the rest.
        for name in ("dvc.lock", ".dvc/tmp/rwlock"):
            (layout.workspace / name).unlink(missing_ok=True)
        for leftover in layout.state.glob(".package-*"):
            shutil.rmtree(leftover, ignore_errors=True)


def _start_dvc(layout: Layout, launch: str, lock: int) -> "subprocess.Popen[str]":
    environment = os.environ | {LAUNCH: launch, FAILURE_FILE: str(_failure_file(layout))}
    environment |= {"SHELL": "/bin/sh", "PYTHONUNBUFFERED": "1"}
    if (uri := named_uri()) and uri.startswith("sqlite:///"):  # stages run in another folder
        environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "dvc", "repro", *_DVC_TARGETS],
        cwd=layout.workspace,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        pass_fds=[lock],
        encoding="utf-8",
        errors="replace",
    )


def _stop(dvc: "subprocess.Popen[str]") -> None:
    """With its stage, which would otherwise go on writing after the workspace is unlocked."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        for process in [parent := psutil.Process(dvc.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    dvc.wait()


def _relay(dvc: "subprocess.Popen[str]") -> None:
    """Of what DVC prints, pass on which stages it skips. Those that run speak for themselves, on stderr."""
    assert dvc.stdout
    with dvc.stdout:
        for line in dvc.stdout:
            if line.startswith("Stage '"):
                say(line.strip())
    dvc.wait()


def _failure(layout: Layout, status: int) -> str:
    with suppress(OSError):
        if reason := _failure_file(layout).read_text("utf-8"):
            return reason
    if shutil.disk_usage(layout.workspace).free < _NEARLY_FULL_BYTES:  # so full that the stage could not say so
        return "The disk is full. Free some space and give the same command: finished work is kept."
    return f"The pipeline stopped with status {status}; see above. The same command goes on from what is finished."
