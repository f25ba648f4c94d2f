"""What the steps of one pipeline run share: its job, its folders on the volume, and the way a step starts and ends."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vidcap.components.supervisor import supervise
from vidcap.errors import VidcapError, shown
from vidcap.recipes.job import Job
from vidcap.settings.schema import from_plain, to_plain
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import write_json

VOLUME_VARIABLE = "VIDCAP_VOLUME"
# KFP's launcher shares a step's container, and would take AWS_* for the settings of its own artifact store.
S3_PREFIX = "VIDCAP_"
S3_SETTINGS, S3_KEYS = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION"), ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
TERMINATION_LOG = Path("/dev/termination-log")  # the kubelet puts its text in the pod's status, and Argo in the run's

_STOPPED = "it crashed or was stopped"
_TERMINATION_BYTES = 1000  # of the 4,096 that a pod's containers share
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# KFP, Argo and the kubelet expand {{...}}, [[...]] and $(...) in parameters. kfp.local also rewrites these two words.
_EXPANDED = re.compile(r"[{}\[\]$]|(?<=python)3|(?<=/kfp)-")


def is_literal(text: str) -> bool:
    """Whether a parameter with this text reaches a step unchanged."""
    return not _EXPANDED.search(text)


def pack(settings: object) -> str:
    """A job or other settings as JSON, with JSON's own escapes wherever a user's text could pass for a placeholder."""

    def escaped(string: re.Match[str]) -> str:
        return _EXPANDED.sub(lambda found: f"\\u{ord(found[0]):04x}", string[0])

    return _JSON_STRING.sub(escaped, json.dumps(to_plain(settings)))


def unpack(text: str) -> Job:
    try:
        return from_plain(Job, json.loads(text))
    except json.JSONDecodeError as error:
        raise VidcapError(f"The parameter 'job' is not valid JSON: {error}") from error


def layout_of(launch: str) -> Layout:
    volume = Path(os.environ[VOLUME_VARIABLE])
    return Layout(outputs=volume / "runs" / launch, state=volume / "state", workspace=volume)


@contextmanager
def pod() -> Iterator[None]:
    """The body of any component. A failure's reason goes to the pod's status, and a user's error has no traceback."""
    supervise()
    for name in (*S3_SETTINGS, *S3_KEYS):
        if value := os.environ.get(S3_PREFIX + name):
            os.environ[name] = value
    _leave_message(_STOPPED)
    try:
        yield
    except Exception as error:
        _leave_message(reason_of(error))
        if isinstance(error, VidcapError):
            raise SystemExit(f"Error: {reason_of(error)}") from error
        raise
    _leave_message("")


def reason_of(error: Exception) -> str:
    return shown(str(error) if isinstance(error, VidcapError) else f"{type(error).__name__}: {error}")


def _leave_message(text: str) -> None:
    with suppress(OSError), TERMINATION_LOG.open("r+b") as file:  # outside a pod there is no such file
        file.truncate()
        file.write(text.encode()[:_TERMINATION_BYTES].decode(errors="ignore").encode())


@contextmanager
def writing_to(volume: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VidcapError(
            f"Cannot write to {volume}: {error.strerror}. "
            f"Let user {os.getuid()} write and lock files on the volume, and check that it has room."
        ) from error


@contextmanager
def step(launch: str, name: str) -> Iterator[Layout]:
    """Run a step and record how it ended, for the exit handler."""
    with pod():
        layout = layout_of(launch)
        record = layout.output("steps") / f"{name}.json"
        with writing_to(layout.workspace):
            write_json(record, {"failure": _STOPPED, "stopped": True})
        try:
            reopen(layout, launch)
            yield layout
        except Exception as error:
            write_json(record, {"failure": reason_of(error)})
            raise
        write_json(record, {"failure": None})


def job_file(layout: Layout) -> Path:
    """The job as `begin` has settled it."""
    return layout.output("begin") / "job.json"


def closed_marker(layout: Layout) -> Path:
    """Present from the time that the exit handler marks the MLflow run as failed or killed."""
    return layout.output("begin") / "closed"


def reopen(layout: Layout, launch: str) -> None:
    """The first step after KFP's Retry sets the MLflow run going again."""
    if closed_marker(layout).exists():
        from vidcap.tracking.runs import reopen_run

        reopen_run(layout.workspace, unpack(job_file(layout).read_text()).experiment, launch)
        closed_marker(layout).unlink(missing_ok=True)


def run(launch: str, stage: str, item: str = "") -> Path:
    """Run a stage as a step, and return its output folder."""
    with step(launch, f"{stage}-{item}" if item else stage) as layout:
        from vidcap.stages.wiring import run_stage

        run_stage(layout, stage, item)
    return layout.output(stage, item)
