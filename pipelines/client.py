"""Call the API of Kubeflow Pipelines, and explain its refusals."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import kfp_server_api as api
from urllib3.exceptions import HTTPError

from vidcap.errors import VidcapError, without_secrets

OLDEST_VERSION, _RETRY_POLICY_VERSION = (2, 17), (2, 18)

_TIMEOUT_SECONDS = 60
_ADVICE = {
    401: "Give a valid token with --token or KFP_TOKEN.",
    403: "Check --namespace, and that the token's account may start runs there.",
    404: "Check --host. On a full Kubeflow it ends in /pipeline.",
}


class Unavailable(VidcapError):
    """A failure that may pass."""


class Refused(VidcapError):
    """The server's answer to a request that it will not carry out."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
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
        self.runs, self.schedules = api.RunServiceApi(self._client), api.RecurringRunServiceApi(self._client)
        self.pipelines, self.uploads = api.PipelineServiceApi(self._client), api.PipelineUploadServiceApi(self._client)
        self.experiments = api.ExperimentServiceApi(self._client)

    @cached_property
    def health(self) -> dict[str, Any]:
        answer = self.get("/apis/v2beta1/healthz")
        if answer.get("multi_user") and not self.namespace:
            raise VidcapError(f"{self.host} serves several users. Name your profile's namespace with --namespace.")
        return answer

    @property
    def release(self) -> str:
        """The server's own name for its version. KFP's UI passes it on under another key."""
        return str(self.health.get("tag_name") or self.health.get("apiServerTagName") or "unknown")

    @property
    def version(self) -> tuple[int, int] | None:
        """None for a build that does not state one."""
        found = re.match(r"v?(\d+)\.(\d+)\.", self.release)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def knows_retry_policy(self) -> bool:
        return self.version is not None and self.version >= _RETRY_POLICY_VERSION

    def get(self, path: str) -> dict[str, Any]:
        """For what the generated client's models leave out."""
        answer = self.call(self._client.call_api, path, "GET", response_type="object", _return_http_data_only=True)
        if not isinstance(answer, dict):  # such as a login page
            raise VidcapError(f"{self.host} did not answer as Kubeflow Pipelines does. Check --host and --token.")
        return answer

    def call(self, request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return request(*arguments, _request_timeout=_TIMEOUT_SECONDS, **options)
        except HTTPError as error:
            raise Unavailable(f"Cannot reach {self.host}: {getattr(error, 'reason', error)}.") from error
        except api.ApiException as error:
            message = f"{self.host} answered {error.status}: {_message(error)}. {_ADVICE.get(error.status, '')}".strip()
            raise (Unavailable(message) if error.status >= 500 else Refused(message, error.status)) from error


def named(name: str, key: str = "display_name") -> str:
    """A filter for the API's lists."""
    return json.dumps({"predicates": [{"key": key, "operation": "EQUALS", "string_value": name}]})


def _message(error: api.ApiException) -> str:
    try:
        body = json.loads(error.body)
        return str(body.get("message") or body["error_message"]).rstrip(".")  # an upload's error has the second
    except (TypeError, ValueError, KeyError, AttributeError):
        return str(error.reason)
