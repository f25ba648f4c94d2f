"""One stage, as DVC runs it: in the folder that holds dvc.yaml."""

import os
import uuid
from pathlib import Path

import yaml

from vidcap.recipes.job import Job
from vidcap.settings.schema import from_plain
from vidcap.stages.helpers.layout import Layout

# Variables through which `vidcap run` speaks to its stages. A bare `dvc repro` sets neither.
LAUNCH, FAILURE_FILE = "VIDCAP_LAUNCH", "VIDCAP_FAILURE_FILE"


def run_one_stage(stage: str, item: str) -> None:
    from vidcap.stages import wiring

    layout = Layout.of_workspace(Path.cwd())
    if stage == "plan":
        job = from_plain(Job, yaml.safe_load(Path("params.yaml").read_bytes())["job"])
        wiring.start(job, layout, os.environ.get(LAUNCH) or uuid.uuid4().hex)
    else:
        wiring.run_stage(layout, stage, item)
