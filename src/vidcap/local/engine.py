"""Run a job with DVC."""

import os
import shlex
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from vidcap.errors import VidcapError, without_secrets
from vidcap.features.backbones.weights import download
from vidcap.local.dvc_file import dvc_yaml
from vidcap.local.stage import FAILURE_FILE, LAUNCH
from vidcap.local.workspace import workspace_lock
from vidcap.processes import child
from vidcap.progress import say
from vidcap.recipes.job import Job
from vidcap.settings.schema import to_plain
from vidcap.stages.graph import STAGES
from vidcap.stages.helpers.dvc_settings import own_settings
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import RESULT, Result
from vidcap.stages.push import check_remote
from vidcap.stages.wiring import run_stage
from vidcap.storage import read_json, replacing, write_json
from vidcap.tracking.preflight import begin_run
from vidcap.tracking.runs import end_run
from vidcap.tracking.store import Unreachable, named_uri

_NEARLY_FULL_BYTES = 64 * 2**20
# These run every time, in this process, so that a failure of MLflow is reported once and can end its run.
_LAST_STAGES = ("register", "promote")
_DVC_TARGETS = next(stage.after for stage in STAGES if stage.name == _LAST_STAGES[0])
_DVC_FILES = {
    ".dvc/config": "[core]\n    no_scm = true\n    check_update = false\n",
    ".dvcignore": "/*/\n!/outputs/\n.draft-*\n",
}


def run(job: Job, layout: Layout, choose: Callable[[Job], Job] | None = None) -> Result:
    """`choose` is called once the features are extracted, and gives the job that the later stages run."""
    launch, current = uuid.uuid4().hex, layout.state / "running.json"
    with workspace_lock(layout) as lock:
        _begin(job, layout, launch, read_json(current) if current.exists() else None)
        try:
            check_remote(job.remote, layout.state)
            job = _with_signed_weights_downloaded(job, layout)
            _clear_leftovers(layout)
            write_json(current, [job.experiment, launch])
            if choose:
                _reproduce(job, layout, ["extract"], launch, lock)
                job = choose(job)
            _reproduce(job, layout, _DVC_TARGETS, launch, lock)
            for stage in _LAST_STAGES:
                run_stage(layout, stage)
        except Exception as error:
            with suppress(VidcapError, OSError):
                end_run(layout.workspace, job.experiment, launch, "FAILED", str(error))
            raise
        current.unlink()
        return RESULT.read(layout)


def _begin(job: Job, layout: Layout, launch: str, unfinished: list[str] | None) -> None:
    try:
        if unfinished:
            with suppress(VidcapError):  # its experiment may be gone; any other cause stops the next call too
                end_run(layout.workspace, unfinished[0], unfinished[1], "KILLED")
        begin_run(job, layout.workspace, launch)
    except Unreachable as error:
        say(f"{error}\nGoing on: MLflow is needed again only to register the model.")


def _with_signed_weights_downloaded(job: Job, layout: Layout) -> Job:
    """A URL's query may be a secret, so the stored job names the download instead."""
    return job.with_sources(lambda url: url if without_secrets(url) == url else str(download(url, layout.state)))


def _failure_file(layout: Layout) -> Path:
    """Where a stage leaves its error for `run` to raise."""
    return layout.state / "failure.txt"


def _reproduce(job: Job, layout: Layout, targets: Sequence[str], launch: str, lock: int) -> None:
    _prepare(job, layout)
    if status := _run_dvc(layout, targets, launch, lock):
        raise VidcapError(_failure(layout, status))


def _prepare(job: Job, layout: Layout) -> None:
    # -P keeps the workspace's own folders from shadowing modules.
    params = {"launcher": f"{shlex.quote(sys.executable)} -P -m vidcap", "job": to_plain(job)}
    files = {
        "dvc.yaml": dvc_yaml(),
        "params.yaml": yaml.safe_dump(params, sort_keys=False),
        **{name: text for name, text in _DVC_FILES.items() if not (layout.workspace / name).exists()},
    }
    for name, text in files.items():
        with replacing(layout.workspace / name) as draft:
            draft.write_text(text, "utf-8")
    _failure_file(layout).unlink(missing_ok=True)


def _clear_leftovers(layout: Layout) -> None:
    if (layout.state / "running.json").exists():
        # DVC writes these in place, so the run that died may have torn them. Its run cache brings back the rest.
        for name in ("dvc.lock", ".dvc/tmp/rwlock"):
            (layout.workspace / name).unlink(missing_ok=True)
        for leftover in layout.state.glob(".package-*"):
            shutil.rmtree(leftover, ignore_errors=True)


def _run_dvc(layout: Layout, targets: Sequence[str], launch: str, lock: int) -> int:
    environment = os.environ | {LAUNCH: launch, FAILURE_FILE: str(_failure_file(layout))}
    environment |= {"SHELL": "/bin/sh", "PYTHONUNBUFFERED": "1"}
    if (uri := named_uri()) and uri.startswith("sqlite:///"):  # stages run in another folder
        environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}"
    with (
        own_settings(layout.workspace / ".dvc" / "cache") as settings,
        child(
            [sys.executable, "-P", "-m", "dvc", "repro", *targets],
            cwd=layout.workspace,
            env=environment | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=[lock],
            encoding="utf-8",
            errors="replace",
        ) as dvc,
    ):
        for line in dvc.stdout or ():
            if line.startswith("Stage '"):  # one that it skips; those that run speak for themselves, on stderr
                say(line.strip())
        return dvc.wait()


def _failure(layout: Layout, status: int) -> str:
    with suppress(OSError):
        if reason := _failure_file(layout).read_text("utf-8"):
            return reason
    if shutil.disk_usage(layout.workspace).free < _NEARLY_FULL_BYTES:  # so full that the stage could not say so
        return "The disk is full. Free some space and give the same command: finished work is kept."
    return f"The pipeline stopped with status {status}; see above. The same command goes on from what is finished."
