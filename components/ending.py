"""Settle a pipeline run: clear its folder after a success, or else tell MLflow how and why it ended."""

import os
import shutil
from pathlib import Path

from vidcap.components.argo import Workflow
from vidcap.components.launch import closed_marker, job_file, unpack
from vidcap.progress import say
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import read_json

WORKFLOW_VARIABLE = "VIDCAP_WORKFLOW"
_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_SECONDS = 30


def settle(layout: Layout, launch: str, keep_outputs: bool) -> str | None:
    """Returns why the run fell short, if it did."""
    steps = {path.stem: read_json(path) for path in sorted(layout.output("steps").glob("[!.]*.json"))}
    if "promote" in steps and not any(record["failure"] for record in steps.values()):
        if not keep_outputs:
            _clear(layout)
        return None

    from vidcap.tracking.runs import end_run

    workflow = own_workflow()
    if workflow and workflow.terminated:
        status, reason = "KILLED", ""
    else:
        # A step's own record has the whole message. Only Argo knows of a pod that was killed or never started.
        recorded = [f"{name} failed: {record['failure']}" for name, record in steps.items() if record["failure"]]
        explained = recorded and not any(record.get("stopped") for record in steps.values())
        reasons = recorded if explained or not workflow else workflow.failures() or recorded
        status, reason = "FAILED", "\n".join(reasons) or "A step did not start. See the run in Kubeflow Pipelines."
    closed_marker(layout).touch()
    end_run(layout.workspace, unpack(job_file(layout).read_text()).experiment, launch, status, reason)
    return reason or "The run was terminated."


def own_workflow() -> Workflow | None:
    """The Workflow that this pod belongs to, if there is one and the pod may read it."""
    if not (name := os.environ.get(WORKFLOW_VARIABLE)):
        return None
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    try:
        config.load_incluster_config()
        where = ("argoproj.io", "v1alpha1", _NAMESPACE.read_text(), "workflows", name)
        manifest = client.CustomObjectsApi().get_namespaced_custom_object(*where, _request_timeout=_TIMEOUT_SECONDS)
    except (config.ConfigException, client.ApiException, HTTPError, OSError) as error:
        cause = getattr(error, "reason", error)
        say(f"Cannot read the Workflow {name} ({cause}), so a terminated run counts as failed. Run `make deploy`.")
        return None
    return Workflow.parse(manifest)


def _clear(layout: Layout) -> None:
    """Free the space of a run whose results are in MLflow and the remote. The records stay, for a repeated exit."""
    for folder in layout.outputs.iterdir():
        if folder.name not in ("steps", "promote"):
            shutil.rmtree(folder, ignore_errors=True)
