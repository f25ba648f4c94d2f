"""Upload any compiled pipeline as a named version, and start or schedule runs of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kfp_server_api as api
import yaml

from vidcap.errors import VidcapError
from vidcap.pipelines.client import OLDEST_VERSION, Client, Refused, named
from vidcap.pipelines.cluster import Cluster
from vidcap.progress import say
from vidcap.storage import digest

_CONFLICT = 409
_ACCOUNT_REFUSED = re.compile(r"service ?account.*not allowed|verb:\W*use\b|\buse\b.*serviceaccounts", re.IGNORECASE)


class AccountRefused(VidcapError):
    """KFP 2.18 and later run a pipeline only under the service accounts that an administrator has listed."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n{fix}")
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Launch:
    pipeline: str  # as YAML
    experiment: str
    name: str  # of the run or the schedule
    service_account: str
    parameters: dict[str, Any] = field(default_factory=dict)


def fitted(cluster: Cluster, client: Client) -> Cluster:
    """The settings with which to compile for this server."""
    if client.version and client.version < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise VidcapError(f"{client.host} runs Kubeflow Pipelines {client.release}. Upgrade it to {oldest} or later.")
    if client.version and not client.knows_retry_policy and cluster.retry_policy not in ("auto", None):
        raise VidcapError(f"KFP {client.release} does not know `retry_policy`. Remove it from the cluster settings.")
    return cluster.for_server(client.knows_retry_policy)


def start(client: Client, launch: Launch) -> dict[str, str]:
    body = api.V2beta1Run(**_request(client, launch))
    with _explaining_the_account(client, launch.service_account):
        run = client.call(client.runs.run_service_create_run, body)
    return {"run_id": run.run_id, "state": run.state, "url": f"{client.host}/#/runs/details/{run.run_id}"}


def schedule(client: Client, launch: Launch, cron: str) -> dict[str, str]:
    """Make a recurring run, in place of any with its name in the experiment."""
    trigger = api.V2beta1Trigger(cron_schedule=api.V2beta1CronSchedule(cron=with_seconds(cron)))
    request, service = _request(client, launch), client.schedules
    earlier = client.call(
        service.recurring_run_service_list_recurring_runs,
        namespace=client.namespace,
        experiment_id=request["experiment_id"],
        filter=named(request["display_name"]),
    )
    settings = {"mode": api.RecurringRunMode.ENABLE, "max_concurrency": "1", "no_catchup": True}
    body = api.V2beta1RecurringRun(trigger=trigger, namespace=client.namespace, **settings, **request)
    with _explaining_the_account(client, launch.service_account):
        created = client.call(service.recurring_run_service_create_recurring_run, body).recurring_run_id
    for each in earlier.recurring_runs or ():
        # Kubernetes would otherwise delete a run that the schedule has under way.
        client.call(
            service.recurring_run_service_delete_recurring_run, each.recurring_run_id, propagation_policy="ORPHAN"
        )
        say(f"Replaced the earlier schedule '{each.display_name}'.")
    return {"recurring_run_id": created, "url": f"{client.host}/#/recurringrun/details/{created}"}


def with_seconds(cron: str) -> str:
    """KFP reads five fields as starting with seconds, so a crontab's daily schedule would fire every hour."""
    fields = cron.split()
    if len(fields) == 5:
        return " ".join(["0", *fields])
    if len(fields) == 6 or cron.startswith("@"):
        return cron
    raise VidcapError(f"--schedule takes a crontab's five fields, such as '0 3 * * 1', not '{cron}'.")


def upload(client: Client, pipeline: str) -> api.V2beta1PipelineVersionReference:
    """The version with exactly this YAML, under the pipeline's own name. It is uploaded unless the server has it."""
    info, service = next(yaml.safe_load_all(pipeline))["pipelineInfo"], client.pipelines
    name = info["name"]
    body = api.V2beta1Pipeline(
        name=name, display_name=name, description=info.get("description"), namespace=client.namespace
    )
    pipeline_id = _found_or_made(
        lambda: (
            client.call(
                service.pipeline_service_list_pipelines, namespace=client.namespace, filter=named(name, "name")
            ).pipelines
        ),
        lambda: client.call(service.pipeline_service_create_pipeline, body),
    ).pipeline_id
    label = f"{name}-{re.sub(r'[^a-z0-9.]', '-', version('vidcap'))}-{digest(pipeline)[:10]}"

    def send() -> Any:
        with TemporaryDirectory() as folder:
            (path := Path(folder, "pipeline.yaml")).write_text(pipeline, encoding="utf-8")
            made = client.call(client.uploads.upload_pipeline_version, str(path), name=label, pipelineid=pipeline_id)
        say(f"Uploaded the pipeline version {label}.")
        return made

    listing = service.pipeline_service_list_pipeline_versions
    found = _found_or_made(
        lambda: client.call(listing, pipeline_id, filter=named(label, "name")).pipeline_versions, send
    )
    return api.V2beta1PipelineVersionReference(pipeline_id=pipeline_id, pipeline_version_id=found.pipeline_version_id)


def _request(client: Client, launch: Launch) -> dict[str, Any]:
    return {
        # Argo and the kubelet would expand these characters, since KFP passes the name to its driver pods.
        "display_name": re.sub(r"[{}\[\]$]", "_", launch.name)[:120],
        "experiment_id": _experiment(client, launch.experiment),
        "service_account": launch.service_account,
        "pipeline_version_reference": upload(client, launch.pipeline),
        "runtime_config": {"parameters": launch.parameters},
    }


def _experiment(client: Client, name: str) -> str:
    service, body = client.experiments, api.V2beta1Experiment(display_name=name, namespace=client.namespace)
    listing = service.experiment_service_list_experiments
    return str(
        _found_or_made(
            lambda: client.call(listing, filter=named(name), namespace=client.namespace).experiments,
            lambda: client.call(service.experiment_service_create_experiment, body),
        ).experiment_id
    )


def _found_or_made(find: Callable[[], list[Any] | None], make: Callable[[], Any]) -> Any:
    if found := find():
        return found[0]
    try:
        return make()
    except Refused as error:
        if error.status == _CONFLICT and (found := find()):  # another submission made it first
            return found[0]
        raise


@contextmanager
def _explaining_the_account(client: Client, account: str) -> Iterator[None]:
    try:
        yield
    except VidcapError as error:
        if not _ACCOUNT_REFUSED.search(str(error)):
            raise
        steps = [
            f"An administrator must add {account} to the names, if any, that KFP's API server allows:",
            "  kubectl -n kubeflow set env deployment/ml-pipeline --list | grep ALLOWEDSERVICEACCOUNTS",
            f"  kubectl -n kubeflow set env deployment/ml-pipeline ALLOWEDSERVICEACCOUNTS=OTHER_NAMES,{account}",
        ]
        if client.namespace:
            steps += [
                "With several users, you and KFP's schedule controller must also be allowed to use it:",
                f"  kubectl -n {client.namespace} create role use-{account} --verb=use --resource=serviceaccounts "
                f"--resource-name={account}",
                f"  kubectl -n {client.namespace} create rolebinding use-{account} --role=use-{account} "
                "--user=YOUR_USER --serviceaccount=kubeflow:ml-pipeline-scheduledworkflow",
            ]
        raise AccountRefused(str(error), "\n".join(steps)) from error
