"""Read the Argo Workflow behind a run. KFP's own API gives the states of its tasks, but never the reasons."""

import base64
import gzip
import json
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from vidcap.errors import printable

# A pod's node is named by its path through the graph, with the attempt at each level, such as
# run(0).root(0).for-loop-2(0).iteration-iterations(1:1)(0).iteration-item(0).shard(0).executor(2)
_POD = re.compile(r"\.(?P<step>[\w-]+)(\(\d+\))?(?P<main>\.executor)?(\(\d+\))?$")
_ITERATION = re.compile(r"iterations\((\d+):")
_EXIT = re.compile(r"^main: (?P<how>\w+) \(exit code \d+\)(: (?P<message>.*))?$", re.DOTALL)
_OVERDUE = "The run passed its deadline. If it needs longer, raise `deadline` in the cluster settings."
_STARTING = ("PodInitializing", "ContainerCreating")


@dataclass(frozen=True)
class Attempt:
    """One pod of a step."""

    step: str
    iteration: int | None  # in a loop
    phase: str  # Pending, Running, Succeeded, Failed or Error
    message: str  # what the pod waits for, or why it failed
    number: int = 0  # of the step's earlier attempts

    @property
    def label(self) -> str:
        return self.step if self.iteration is None else f"{self.step}[{self.iteration}]"

    @property
    def failed(self) -> bool:
        return self.phase in ("Failed", "Error")


@dataclass(frozen=True)
class Workflow:
    attempts: tuple[Attempt, ...]  # in the order in which they started
    terminated: bool
    overdue: bool  # it has passed its deadline
    message: str  # why it failed, where no pod is the cause

    @classmethod
    def parse(cls, manifest: dict[str, Any]) -> "Workflow":
        status = manifest.get("status") or {}
        packed = status.get("compressedNodes")
        nodes = json.loads(gzip.decompress(base64.b64decode(packed))) if packed else status.get("nodes") or {}
        pods = [node for node in nodes.values() if node.get("type") == "Pod"]
        pods.sort(key=lambda node: (node.get("startedAt") or "", node["name"]))
        attempts: list[Attempt] = []
        for attempt in filter(None, map(_attempt, pods)):
            attempts.append(replace(attempt, number=sum(each.label == attempt.label for each in attempts)))
        deadline = manifest.get("spec", {}).get("activeDeadlineSeconds")  # KFP terminates a run by making it zero
        overdue = bool(deadline) and _seconds_taken(status) >= deadline
        return cls(tuple(attempts), deadline == 0, overdue, printable(status.get("message", "")))

    def latest(self) -> list[Attempt]:
        """The last attempt of each step."""
        return list({attempt.label: attempt for attempt in self.attempts}.values())

    def failures(self, without: str = "") -> list[str]:
        failed = (attempt for attempt in self.latest() if attempt.failed and attempt.step != without)
        reasons = [f"{attempt.label} failed: {attempt.message}" for attempt in failed]
        return [_OVERDUE, *reasons] if self.overdue else reasons


def _seconds_taken(status: dict[str, Any]) -> float:
    now = datetime.now(UTC).isoformat()
    started, ended = (datetime.fromisoformat(status.get(key) or now) for key in ("startedAt", "finishedAt"))
    return (ended - started).total_seconds()


def _attempt(node: dict[str, Any]) -> Attempt | None:
    """KFP's driver pod prepares each step. It counts as the step's only when it is stuck or has failed."""
    if not (found := _POD.search(node["name"])):
        return None
    phase, message = node.get("phase", "Pending"), _reason(node.get("message", ""))
    if not (found["main"] or (message and phase != "Succeeded")):
        return None
    step = found["step"] if found["main"] else found["step"].removesuffix("-driver")
    iteration = _ITERATION.search(node["name"])
    return Attempt(step, int(iteration[1]) if iteration else None, phase, message)


def _reason(message: str) -> str:
    if message in _STARTING:
        return ""
    if not (ended := _EXIT.match(message)):
        return printable(message)
    if ended["how"] == "OOMKilled":
        return "it ran out of memory. Raise its `memory` under `pods` in the cluster settings."
    return ended["message"] or message
