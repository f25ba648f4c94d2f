"""What the steps of one pipeline run share: its job, its folders on the volume, and the record of how it went."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vidcap.errors import VidcapError, shown
from vidcap.recipes.job import Job
from vidcap.settings.schema import from_plain, to_plain
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import read_json, write_json

VOLUME_VARIABLE = "VIDCAP_VOLUME"

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# KFP, Argo and the kubelet expand {{...}}, [[...]] and $(...) in parameters. kfp.local also rewrites these two words.
_EXPANDED = re.compile(r"[{}\[\]$]|(?<=python)3|(?<=/kfp)-")


def pack(job: Job) -> str:
    """The job as JSON, with JSON's own escapes wherever a user's text could pass for a placeholder."""

    def escaped(string: re.Match[str]) -> str:
        return _EXPANDED.sub(lambda found: f"\\u{ord(found[0]):04x}", string[0])

    return _JSON_STRING.sub(escaped, json.dumps(to_plain(job)))


def unpack(text: str) -> Job:
    try:
        return from_plain(Job, json.loads(text))
    except json.JSONDecodeError as error:
        raise VidcapError(f"The parameter 'job' is not valid JSON: {error}") from error


def layout_of(launch: str) -> Layout:
    volume = Path(os.environ[VOLUME_VARIABLE])
    return Layout(outputs=volume / "runs" / launch, state=volume / "state", workspace=volume)


@contextmanager
def step(launch: str, name: str) -> Iterator[Layout]:
    """Run a step and record how it ended, for the exit handler. A user's error ends the pod without a traceback."""
    layout = layout_of(launch)
    record = layout.output("steps") / f"{name}.json"
    try:
        write_json(record, {"failure": "it was stopped, for example for lack of memory"})
    except PermissionError as error:
        raise SystemExit(f"Cannot write to {layout.workspace}. Let user {os.getuid()} write to the volume.") from error
    try:
        yield layout
    except VidcapError as error:
        write_json(record, {"failure": shown(str(error))})
        raise SystemExit(shown(f"Error: {error}")) from error
    except Exception as error:
        write_json(record, {"failure": shown(f"{type(error).__name__}: {error}")})
        raise
    write_json(record, {"failure": None})


def run(launch: str, stage: str, item: str = "") -> Path:
    """Run a stage as a step, and return its output folder."""
    with step(launch, f"{stage}-{item}" if item else stage) as layout:
        from vidcap.stages.wiring import run_stage

        run_stage(layout, stage, item)
    return layout.output(stage, item)


def failure(layout: Layout) -> str | None:
    """Why the run fell short, if it did. KFP's own status gives no reason, and can miss a failure inside a loop."""
    steps = {path.stem: read_json(path)["failure"] for path in sorted(layout.output("steps").glob("[!.]*.json"))}
    if reasons := [f"{name} failed: {reason}" for name, reason in steps.items() if reason]:
        return "\n".join(reasons)
    return None if "promote" in steps else "A step did not start. See the run in Kubeflow Pipelines."


def clear(layout: Layout) -> None:
    """Free the space of a run whose results are in MLflow and the remote. The records stay, for a repeated exit."""
    for folder in layout.outputs.iterdir():
        if folder.name not in ("steps", "promote"):
            shutil.rmtree(folder, ignore_errors=True)
