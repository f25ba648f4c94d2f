"""Follow a run on Kubeflow Pipelines to its end."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vidcap.components.argo import Attempt, Workflow
from vidcap.errors import VidcapError
from vidcap.pipelines.client import Client, Refused, Unavailable
from vidcap.progress import say

POLL_SECONDS = 5.0
_MAX_MISSED_POLLS = 24
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


@dataclass(frozen=True)
class Status:
    state: str
    workflow: Workflow

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def wait(client: Client, run_id: str) -> dict[str, str]:
    """Report each change in a step until the run ends. Returns its `state` and, unless it succeeded, the `reason`."""
    reported, waited_for = set[Attempt](), dict[str, str]()
    for status in statuses(client, run_id):
        for attempt in status.workflow.attempts:
            # Argo may reword a failure once the pod has stopped.
            if (news := replace(attempt, message="") if attempt.failed else attempt) not in reported:
                reported.add(news)
                if line := _describe(attempt):
                    say(line)
            if attempt.phase == "Pending" and attempt.message:
                waited_for[attempt.label] = attempt.message
            elif attempt.phase in ("Running", "Succeeded"):
                waited_for.pop(attempt.label, None)
    if status.state == "SUCCEEDED":
        return {"state": status.state}
    if status.workflow.terminated:
        return {"state": "CANCELED", "reason": "The run was terminated."}
    # The exit handler fails whenever a step has, so it is a reason only if it is the only one.
    reasons = status.workflow.failures(without="finish") or status.workflow.failures()
    reasons += [f"{label} was waiting: {message}" for label, message in waited_for.items()]
    return {"state": status.state, "reason": "\n".join(reasons) or status.workflow.message or "KFP gives no reason."}


def statuses(client: Client, run_id: str) -> Iterator[Status]:
    """The run's status every few seconds. The last is that of its end."""
    missed = 0
    while True:
        try:
            status = _status(client, run_id)
        except Unavailable as error:
            if (missed := missed + 1) == _MAX_MISSED_POLLS:
                raise VidcapError(f"Lost contact with {client.host}. The run {run_id} goes on there.") from error
            say(f"{error} Trying again.")
        else:
            missed = 0
            yield status
            if status.ended:
                return
        time.sleep(POLL_SECONDS)


def _status(client: Client, run_id: str) -> Status:
    state = str(client.call(client.runs.run_service_get_run, run_id).state)
    try:  # only the older API hands on Argo's Workflow
        manifest = client.get(f"/apis/v1beta1/runs/{run_id}").get("pipeline_runtime", {}).get("workflow_manifest")
    except Refused:
        manifest = None
    return Status(state, Workflow.parse(json.loads(manifest or "{}")))


def _describe(attempt: Attempt) -> str | None:
    label = f"{attempt.label} (attempt {attempt.number + 1})" if attempt.number else attempt.label
    if attempt.phase == "Pending":
        return f"{label}: waiting: {attempt.message}" if attempt.message else None
    if attempt.failed:
        return f"{label}: failed" + ("" if attempt.step == "finish" else f": {attempt.message}")
    return f"{label}: {attempt.phase.lower()}"
