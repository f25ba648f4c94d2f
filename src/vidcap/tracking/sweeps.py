"""Record a sweep in the run of its launch, which is the winner's too. Each trial is a child run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.tracking.runs import keyed_run, open_run
from vidcap.tracking.store import connected

if TYPE_CHECKING:
    from vidcap.tracking.records import RunWriter

SCORE = "held_out_CIDEr"  # not val_CIDEr, since it is of other clips and does not compare with a run's
_LONGEST_NAME = 200


class SweepWriter:
    def __init__(self, run: "RunWriter") -> None:
        self._run = run

    def trial(self, number: int, name: str, settings: dict[str, Any], score: float | None, error: str | None) -> None:
        run, name = self._run, f"trial {number}: {name}"[:_LONGEST_NAME]
        tags = {"mlflow.parentRunId": run.run_id, "mlflow.runName": name, "vidcap.kind": "trial"}
        child = keyed_run(run.client, run.experiment, f"{run.run_id}/trial {number}", tags)
        if run.client.get_run(child).info.status == "RUNNING":
            writer = type(run)(run.client, run.experiment, child, run.started)
            writer.write({"trial": number, **settings}, [(SCORE, score, 0)], {"error": error[:4000]} if error else {})
            run.client.set_terminated(child, "FAILED" if error else "FINISHED")

    def outcome(self, outcome: dict[str, Any], winner: str, summary: list[str]) -> None:
        self._run.client.log_dict(self._run.run_id, outcome, "sweep.json")
        self._run.write({}, [], {"sweep.winner": winner[:4000], "sweep.lead": " ".join(summary)})


@contextmanager
def sweep_writer(workspace: Path, experiment: str, launch: str, started: int) -> Iterator[SweepWriter]:
    from vidcap.tracking.records import RunWriter

    experiment_id, run_id = open_run(workspace, experiment, launch)
    with connected(workspace) as client:
        yield SweepWriter(RunWriter(client, experiment_id, run_id, started))
