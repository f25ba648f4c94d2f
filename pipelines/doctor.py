"""Check a cluster with a run of probes, which meet the account, image, volume and servers as the real steps will."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kfp import dsl

from vidcap.checks import Check
from vidcap.components import probes
from vidcap.components.argo import Attempt, Workflow
from vidcap.components.fingerprint import OTHER_CODE, fingerprint
from vidcap.errors import VidcapError
from vidcap.pipelines import pods
from vidcap.pipelines.client import Client
from vidcap.pipelines.cluster import Cluster, Pod
from vidcap.pipelines.compiling import as_pipeline, to_yaml
from vidcap.pipelines.submission import AccountRefused, Launch, fitted, start
from vidcap.pipelines.watching import statuses
from vidcap.progress import say

NAME = "vidcap-doctor"  # of the pipeline, and of the experiment in both KFP and MLflow

# What a pod waits for in vain. A lack of room is not among them, because a cluster may add a node.
_HOPELESS = re.compile(r"CreateContainerConfigError|volumeclaim .* not found")
_NO_IMAGE = re.compile(r"ErrImage|ImagePullBackOff|InvalidImageName")
_DEPLOY = "Run `make deploy` for the namespace in which runs start."


@dataclass(frozen=True)
class _Probe:
    step: str  # its task's name
    name: str
    success: str
    fix: str
    pod: Pod


def check_cluster(client: Client, cluster: Cluster, timeout_seconds: int) -> list[Check]:
    planned = _plan(cluster)
    try:
        cluster = fitted(cluster, client)
    except VidcapError as error:
        fix = "Correct --host, --token, --namespace or the cluster settings, as the message says."
        return [Check("version", "failed", str(error), fix), *_skipped(planned, "the server")]
    checks = [_version(client)]
    pipeline = _compile(replace(cluster, deadline=f"{timeout_seconds}s"), planned)
    try:
        run = start(client, Launch(pipeline, NAME, NAME, cluster.service_account))
    except VidcapError as error:
        fix = error.fix if isinstance(error, AccountRefused) else "Check that --token may start runs in --namespace."
        detail = error.cause if isinstance(error, AccountRefused) else str(error)
        return [*checks, Check("account", "failed", detail, fix), *_skipped(planned[1:], "the account")]
    say(f"Checking with the run {run['url']}")
    checks += _judge(planned, _watch(client, run["run_id"], planned, timeout_seconds))
    if not any(pod.gpus for pod in cluster.pods.values()):
        checks.append(Check("GPUs", "skipped", "No step asks for one."))
    return checks


def _version(client: Client) -> Check:
    if client.version:
        return Check("version", "passed", f"Kubeflow Pipelines {client.release}")
    detail = f"The server gives its version as '{client.release}', so it is treated as 2.17."
    return Check("version", "warning", detail, "If it is 2.18 or later, set `retry_policy: Always`.")


def _plan(cluster: Cluster) -> list[_Probe]:
    small, account = replace(cluster.pods["begin"], gpus=0, deadline=None), cluster.service_account
    planned = [
        _Probe(
            "account", "account", f"Pods run as {account}.", f"{_DEPLOY} It makes vidcap-runner and its rights.", small
        ),
        _Probe(
            "image",
            "image",
            f"{cluster.image} starts.",
            "Build the image from this release with `make image`, push it, and name it as `image`. For a private "
            "registry, name its Secret in `image_pull_secrets`.",
            small,
        ),
        _Probe(
            "volume",
            "volume",
            f"Steps can write and lock files on {cluster.claim}.",
            f"{_DEPLOY} The claim needs a ReadWriteMany storage class on which user {pods.USER} can write.",
            small,
        ),
        _Probe(
            "secrets",
            "Secrets",
            f"Steps can push to {cluster.remote}.",
            f"{_DEPLOY} For your own store, check the Secret vidcap-s3, `bucket`, and the ConfigMap vidcap.",
            small,
        ),
        _Probe(
            "mlflow",
            "MLflow",
            "Steps can log runs and files.",
            f"{_DEPLOY} Check that vidcap-mlflow is ready, and MLFLOW_TRACKING_URI in the ConfigMap vidcap.",
            small,
        ),
    ]
    for number, (step, pod) in enumerate(_largest_pods(cluster).items(), 1):
        size = f"{pod.cpu:g} CPUs and {pod.memory}" + (
            f", with {pod.gpus} of {cluster.gpu_resource}" if pod.gpus else ""
        )
        fix = f"Add a node with {size}, or change `pods.{step}` in the cluster settings."
        if pod.gpus:
            fix += " GPU nodes need NVIDIA's device plugin, a driver for CUDA 13, and an image built with DEVICE=cuda."
        name = f"{'GPUs' if pod.gpus else 'nodes'} ({step})"
        task = "node" if number == 1 else f"node-{number}"
        planned.append(_Probe(task, name, f"A node takes {size}.", fix, replace(pod, deadline=None)))
    return planned


def _largest_pods(cluster: Cluster) -> dict[str, Pod]:
    """A node that takes one of these takes every smaller pod that asks for the same kind of node."""

    def covers(pod: Pod, other: Pod) -> bool:
        kinds = [(bool(each.gpus), each.tolerations, each.node_selector) for each in (pod, other)]
        enough = pod.cpu >= other.cpu and pod.memory_bytes >= other.memory_bytes and pod.gpus >= other.gpus
        return enough and kinds[0] == kinds[1]

    largest: dict[str, Pod] = {}
    for step, pod in cluster.pods.items():
        if step != "default" and not any(covers(kept, pod) for kept in largest.values()):
            largest = {name: kept for name, kept in largest.items() if not covers(pod, kept)} | {step: pod}
    return largest


def _compile(cluster: Cluster, planned: list[_Probe]) -> str:
    @as_pipeline(NAME, cluster)
    def pipeline() -> None:
        """The checks of `vidcap doctor`."""
        steps: Any = probes
        pods.name_workflow(account := steps.account())
        pods.mount(volume := steps.volume(), cluster)
        pods.give_s3_keys(secrets := steps.secrets(remote=cluster.remote))
        pods.connect(mlflow := steps.mlflow(launch=dsl.PIPELINE_JOB_ID_PLACEHOLDER, experiment=NAME))
        tasks = [account, steps.image(expected=fingerprint()), volume, secrets, mlflow]
        tasks += [steps.node(gpus=probe.pod.gpus) for probe in planned[len(tasks) :]]
        for task, probe in zip(tasks, planned, strict=True):
            pods.place(task, probe.pod, cluster)

    return to_yaml(pipeline)


def _watch(client: Client, run_id: str, planned: list[_Probe], timeout_seconds: int) -> dict[str, Attempt]:
    """Each probe's last attempt, once all have ended or wait in vain, or the time is up."""
    deadline, attempts = time.monotonic() + timeout_seconds, dict[str, Attempt]()
    for status in statuses(client, run_id):
        _note(status.workflow, attempts)
        if stuck := [attempt for attempt in attempts.values() if _NO_IMAGE.match(attempt.message)]:
            attempts["image"] = stuck[0]  # such pods may hold the room that the image's own probe waits for
        settled = all(probe.step in attempts and _is_settled(attempts[probe.step]) for probe in planned)
        if stuck or settled or time.monotonic() > deadline:
            break
    if not status.ended and any(attempt.phase in ("Pending", "Running") for attempt in attempts.values()):
        with suppress(VidcapError):  # it has just ended, or its deadline will end it
            client.call(client.runs.run_service_terminate_run, run_id)
    return attempts


def _note(workflow: Workflow, attempts: dict[str, Attempt]) -> None:
    for attempt in workflow.latest():
        # Argo replaces what a pod was waiting for with the news that its time is up.
        timed_out = attempt.failed and "deadline" in attempt.message and attempt.step in attempts
        if not timed_out:
            attempts[attempt.step] = attempt


def _is_settled(attempt: Attempt) -> bool:
    return attempt.failed or attempt.phase == "Succeeded" or bool(_HOPELESS.search(attempt.message))


def _judge(planned: list[_Probe], attempts: dict[str, Attempt]) -> list[Check]:
    if not any(probe.step in attempts for probe in planned):  # so KFP's own first pod did not run
        detail = attempts["root"].message if "root" in attempts else "No pod of the run started in time."
        fix = f"{planned[0].fix} If it has, check that KFP's own pods are ready."
        return [Check("account", "failed", detail, fix), *_skipped(planned[1:], "the account")]
    checks = {probe.step: _check(probe, attempts.get(probe.step)) for probe in planned}
    if checks["image"].detail == OTHER_CODE:
        checks["image"] = replace(checks["image"], outcome="warning")
    if checks["image"].outcome == "failed":
        return [checks["image"], *_skipped([probe for probe in planned if probe.step != "image"], "the image")]
    return list(checks.values())


def _check(probe: _Probe, attempt: Attempt | None) -> Check:
    if attempt and attempt.phase == "Succeeded":
        return Check(probe.name, "passed", probe.success)
    if attempt and (attempt.failed or attempt.phase == "Pending") and attempt.message:
        return Check(probe.name, "failed", attempt.message, probe.fix)
    return Check(probe.name, "failed", "Its pod did not finish in time.", f"Raise --timeout. Or else: {probe.fix}")


def _skipped(planned: list[_Probe], cause: str) -> list[Check]:
    return [Check(probe.name, "skipped", f"This needs {cause} to work.") for probe in planned]
