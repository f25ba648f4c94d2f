"""Start, schedule and follow runs through the v2beta1 API of Kubeflow Pipelines."""

import json
import time
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import urlsplit

import kfp_server_api as api
import yaml
from urllib3.exceptions import HTTPError

from vidcap.errors import VidcapError, without_secrets
from vidcap.progress import say

POLL_SECONDS = 5.0
_TIMEOUT_SECONDS = 60
_MAX_MISSED_POLLS = 24
_ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
_ADVICE = {
    401: "Give a valid token with --token or KFP_TOKEN.",
    403: "Check --namespace, and that the token's account may start runs there.",
    404: "Check --host. On a full Kubeflow it ends in /pipeline.",
}


class _Unavailable(VidcapError):
    """A failure that may pass."""


def _with_seconds(schedule: str) -> str:
    """KFP reads five fields as starting with seconds, so a crontab's daily schedule would fire every hour."""
    fields = schedule.split()
    if len(fields) == 5:
        return " ".join(["0", *fields])
    if len(fields) == 6 or schedule.startswith("@"):
        return schedule
    raise VidcapError(f"--schedule takes a crontab's five fields, such as '0 3 * * 1', not '{schedule}'.")


class Server:
    """Built on the generated client, because kfp.Client prints to stdout, has no timeouts and hides a refused token."""

    def __init__(self, host: str, token: str | None = None, namespace: str | None = None) -> None:
        if urlsplit(host).scheme not in ("http", "https"):
            raise VidcapError(f"--host takes a URL such as http://localhost:8080, not '{host}'.")
        if without_secrets(host) != host:
            raise VidcapError("--host is printed, so it may hold no user, password or query. Use --token instead.")
        self.host = host.rstrip("/")
        self.namespace = namespace
        self._client = api.ApiClient(api.Configuration(host=self.host))
        if token:
            self._client.set_default_header("Authorization", f"Bearer {token.strip()}")

    def start(self, pipeline: str, experiment: str, name: str, service_account: str) -> dict[str, str]:
        body = api.V2beta1Run(**self._launch(pipeline, experiment, name, service_account))
        run = self._call(api.RunServiceApi(self._client).run_service_create_run, body)
        return {"run_id": run.run_id, "state": run.state, "url": f"{self.host}/#/runs/details/{run.run_id}"}

    def schedule(self, pipeline: str, experiment: str, name: str, service_account: str, cron: str) -> dict[str, str]:
        body = api.V2beta1RecurringRun(
            trigger=api.V2beta1Trigger(cron_schedule=api.V2beta1CronSchedule(cron=_with_seconds(cron))),
            mode=api.RecurringRunMode.ENABLE,
            max_concurrency="1",
            no_catchup=True,
            namespace=self.namespace,
            **self._launch(pipeline, experiment, name, service_account),
        )
        create = api.RecurringRunServiceApi(self._client).recurring_run_service_create_recurring_run
        created = self._call(create, body).recurring_run_id
        return {"recurring_run_id": created, "url": f"{self.host}/#/recurringrun/details/{created}"}

    def wait(self, run_id: str, steps: Collection[str]) -> str:
        """Report each change in the state of `steps` until the run ends, and return the run's last state."""
        reported = set()
        while True:
            run = self._poll(run_id)
            for task in (run.run_details and run.run_details.task_details) or ():
                if task.display_name in steps and task.state and (task.task_id, task.state) not in reported:
                    reported.add((task.task_id, task.state))
                    say(f"{task.display_name}: {task.state.lower()}")
            if run.state in _ENDED:
                if run.error and run.error.message:
                    say(run.error.message)
                return str(run.state)
            time.sleep(POLL_SECONDS)

    def _poll(self, run_id: str) -> Any:
        for _ in range(_MAX_MISSED_POLLS):
            try:
                return self._call(api.RunServiceApi(self._client).run_service_get_run, run_id)
            except _Unavailable as error:
                say(f"{error} Trying again.")
                time.sleep(POLL_SECONDS)
        raise VidcapError(f"Lost contact with {self.host}. The run {run_id} goes on there.")

    def _launch(self, pipeline: str, experiment: str, name: str, service_account: str) -> dict[str, Any]:
        graph, platform = yaml.safe_load_all(pipeline)
        parameters = graph["root"]["inputDefinitions"]["parameters"]
        return {
            "display_name": name,
            "experiment_id": self._experiment(experiment),
            "service_account": service_account,
            "pipeline_spec": {"pipeline_spec": graph, "platform_spec": platform},
            "runtime_config": {"parameters": {key: value["defaultValue"] for key, value in parameters.items()}},
        }

    def _experiment(self, name: str) -> str:
        if (
            not self.namespace
            and self._call(api.HealthzServiceApi(self._client).healthz_service_get_healthz).multi_user
        ):
            raise VidcapError(f"{self.host} serves several users. Name your profile's namespace with --namespace.")
        service = api.ExperimentServiceApi(self._client)
        named = json.dumps({"predicates": [{"key": "display_name", "operation": "EQUALS", "string_value": name}]})
        found = self._call(service.experiment_service_list_experiments, filter=named, namespace=self.namespace)
        if found.experiments:
            return str(found.experiments[0].experiment_id)
        body = api.V2beta1Experiment(display_name=name, namespace=self.namespace)
        created = self._call(service.experiment_service_create_experiment, body).experiment_id
        if not created:  # such as a login page, which the generated client reads as an empty answer
            raise VidcapError(f"{self.host} did not answer as Kubeflow Pipelines does. Check --host and --token.")
        return str(created)

    def _call(self, request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return request(*arguments, _request_timeout=_TIMEOUT_SECONDS, **options)
        except HTTPError as error:
            raise _Unavailable(f"Cannot reach {self.host}: {getattr(error, 'reason', error)}.") from error
        except api.ApiException as error:
            kind = _Unavailable if error.status >= 500 else VidcapError
            message = f"{self.host} answered {error.status}: {_message(error)}. {_ADVICE.get(error.status, '')}"
            raise kind(message.strip()) from error


def _message(error: api.ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return str(error.reason)
