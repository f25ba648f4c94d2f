"""Train one generator, or the evaluator."""

from pathlib import Path
from typing import Any, Protocol

from vidcap import hardware
from vidcap.models.data import TrainingJob, TrainingLog
from vidcap.models.vocabulary import Vocabulary
from vidcap.stages.corpus import read_training_data
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CORPUS, TRAINING_DATA, TRAINING_LOG
from vidcap.storage import publishing


class Trainable(Protocol):
    @property
    def inputs(self) -> tuple[str, ...]: ...

    def fit(self, job: TrainingJob, folder: Path) -> TrainingLog: ...


def run(layout: Layout, out: Path, name: str, design: Trainable, **settings: Any) -> None:
    """`settings` are the fields of the TrainingJob that come from the recipe."""
    train, val = read_training_data(layout, design.inputs)
    vocabulary, fingerprint = Vocabulary(CORPUS.read(layout)["vocabulary"]), TRAINING_DATA.read(layout, name)
    job = TrainingJob(
        name=name, train=train, val=val, vocabulary=vocabulary, fingerprint=fingerprint, state=layout.state, **settings
    )
    hardware.announce(job.precision)
    with publishing(out, "network") as draft:
        TRAINING_LOG.write(draft, design.fit(job, draft))
