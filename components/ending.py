"""Settle a pipeline run: clear its folder after a success, or else tell MLflow how and why it ended."""

import json
import os
import shutil
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from vidcap.components.argo import Workflow
from vidcap.components.launch import closed_marker, job_file, unpack
from vidcap.progress import say
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import read_json

WORKFLOW_VARIABLE = "VIDCAP_WORKFLOW"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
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
    try:
        manifest = _read_workflow(name)
    except (HTTPException, OSError, ValueError) as error:
        say(f"Cannot read the Workflow {name} ({error}), so a terminated run counts as failed. Run `make deploy`.")
        return None
    return Workflow.parse(manifest)


def _read_workflow(name: str) -> dict[str, Any]:
    """Ask the Kubernetes API, as this pod's service account."""
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise ValueError("KUBERNETES_SERVICE_HOST is not set")
    port = int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    namespace, token = ((_ACCOUNT / file).read_text().strip() for file in ("namespace", "token"))
    context = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    # Since 3.13, Python refuses a CA without certain extensions, which Kubernetes does not ask of a cluster's.
    # The chain and the server's name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    path = f"/apis/argoproj.io/v1alpha1/namespaces/{namespace}/workflows/{name}"
    with closing(HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}", "Accept": "application/json"})
        with connection.getresponse() as response:
            if response.status != HTTPStatus.OK:
                raise HTTPException(response.reason)
            manifest: dict[str, Any] = json.load(response)
    return manifest


def _clear(layout: Layout) -> None:
    """Free the space of a run whose results are in MLflow and the remote. The records stay, for a repeated exit."""
    for folder in layout.outputs.iterdir():
        if folder.name not in ("steps", "promote"):
            shutil.rmtree(folder, ignore_errors=True)
