"""Train one generator, or the evaluator."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vidcap import hardware
from vidcap.errors import VidcapError
from vidcap.features.table import FeatureTable
from vidcap.models.data import Start, TrainingJob, TrainingLog
from vidcap.models.vocabulary import Vocabulary
from vidcap.progress import say
from vidcap.stages.corpus import read_training_data
from vidcap.stages.helpers.inheritance import INHERITANCE, parent_network
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CORPUS, TRAINING_DATA, TRAINING_LOG
from vidcap.storage import publishing


class Trainable(Protocol):
    @property
    def inputs(self) -> tuple[str, ...]: ...

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog: ...


def run(layout: Layout, out: Path, name: str, design: Trainable, goes_on: bool, **settings: Any) -> None:
    """`settings` are the fields of the TrainingJob that come from the recipe."""
    train, val = read_training_data(layout, design.inputs)
    vocabulary, fingerprint = Vocabulary(CORPUS.read(layout)["vocabulary"]), TRAINING_DATA.read(layout, name)
    settings["start"] = start = _start(layout, name, design.inputs) if goes_on else None
    job = TrainingJob(
        name=name, train=train, val=val, vocabulary=vocabulary, fingerprint=fingerprint, state=layout.state, **settings
    )
    hardware.announce(job.precision)
    with publishing(out, "network") as draft:
        if start and not len(start.new) and start.words == len(vocabulary.words):
            say(f"{name}: nothing is new, so it stays as it is in the parent.")
            shutil.copytree(start.folder, draft, dirs_exist_ok=True)
            TRAINING_LOG.write(draft, {"curves": {}, "results": {}})
        else:
            TRAINING_LOG.write(draft, design.fit(job, draft))


def _start(layout: Layout, name: str, inputs: Sequence[str]) -> Start:
    inherited, clips = INHERITANCE.read(layout), CORPUS.read(layout)["splits"]["train"]
    assert inherited
    for feature in (feature for feature in inputs if feature in inherited["arrays"]):
        table, theirs = FeatureTable(layout.output("extract", feature)), inherited["arrays"][feature]
        shared = [clip for clip in clips if clip in theirs]
        same = sum(ours == theirs[clip] for clip, ours in zip(shared, table.checksums(shared), strict=True))
        if 2 * same < len(shared) or table.size != inherited["sizes"].get(feature, table.size):
            raise VidcapError(
                f"The arrays of '{feature}' are not those that the parent was trained on, so '{name}' cannot go on "
                "from it. Give its arrays with the new clips' added, or leave out --start-from."
            )
    new = np.flatnonzero(np.isin(clips, inherited["new"]))
    return Start(parent_network(layout, name), new, len(inherited["words"]))
