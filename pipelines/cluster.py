"""The settings of a cluster: its image, volume and bucket, and the pod of each step."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import yaml

from vidcap.errors import VidcapError, nearest
from vidcap.settings.schema import Count, Natural, Range, from_plain

_DEFAULTS = Path(__file__).with_name("defaults.yaml")
_BYTES = re.compile(r"\d+(\.\d+)?[MGT]i?")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECONDS = 2**31 - 1


def seconds(duration: str) -> int:
    found = re.fullmatch(r"(\d+)([smhd])", duration)
    if not found or not 0 < (count := int(found[1]) * _UNITS[found[2]]) <= _LONGEST_SECONDS:
        raise VidcapError(f"A deadline is a duration such as 90s, 20m, 12h or 7d, not '{duration}'.")
    return count


@dataclass(frozen=True, kw_only=True)
class Toleration:
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pod:
    cpu: Annotated[float, Range(0.1)]
    memory: str
    gpus: Natural
    shared_memory: str
    retries: Natural
    deadline: str | None
    tolerations: tuple[Toleration, ...]
    node_selector: dict[str, str]

    def __post_init__(self) -> None:
        for size in (self.memory, self.shared_memory):
            if not _BYTES.fullmatch(size):
                raise VidcapError(f"A pod's memory is a size such as 512Mi or 8Gi, not '{size}'.")
        if self.deadline is not None:
            seconds(self.deadline)

    @property
    def memory_bytes(self) -> float:
        number, unit = self.memory.rstrip("MGTi"), self.memory.lstrip("0123456789.")
        return float(number) * (1024 if unit.endswith("i") else 1000) ** (2 + "MGT".index(unit[0]))


@dataclass(frozen=True, kw_only=True)
class Cluster:
    image: str
    image_pull_secrets: tuple[str, ...]
    claim: str
    mount: str
    bucket: str
    service_account: str
    mlflow_url: str
    shards: Count
    max_parallel_pods: Count | None
    deadline: str | None
    gpu_resource: str
    retry_policy: Literal["auto", "Always", "OnFailure", "OnError", "OnTransientError"] | None
    keep_outputs: bool
    pods: dict[str, Pod]

    def __post_init__(self) -> None:
        if not PurePosixPath(self.mount).is_absolute():
            raise VidcapError(f"Setting 'mount' must be an absolute path, not '{self.mount}'.")
        if self.deadline is not None:
            seconds(self.deadline)

    @property
    def remote(self) -> str:
        """Where features are pushed unless a job says otherwise."""
        return f"s3://{self.bucket}/features"

    def for_server(self, knows_retry_policy: bool) -> "Cluster":
        """The settings with `retry_policy` settled for one KFP server."""
        if self.retry_policy == "auto":
            return replace(self, retry_policy="Always" if knows_retry_policy else None)
        return self


def load_cluster(path: Path | None = None, **changes: Any) -> Cluster:
    """The defaults, under the `spec` of an overlay's cluster.yaml, under `changes`."""
    defaults = yaml.safe_load(_DEFAULTS.read_bytes())
    given = (_read_spec(path) if path else {}) | changes
    return from_plain(Cluster, defaults | given | {"pods": _merge_pods(defaults["pods"], given.get("pods", {}))})


def _read_spec(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise VidcapError(f"Cannot read the cluster settings in {path}: {error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("spec"), dict):
        raise VidcapError(f"{path} must hold its settings under 'spec', as infra/overlays/cpu/cluster.yaml does.")
    return document["spec"]


def _merge_pods(defaults: dict[str, Any], given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not all(isinstance(pod, dict) for pod in given.values()):
        raise VidcapError("Setting 'pods' must map steps to their settings, such as `shard: {gpus: 1}`.")
    for step in given:
        if step not in defaults:
            raise VidcapError(f"Unknown step 'pods.{step}'. {nearest(str(step), defaults)}")
    pods = {step: pod | given.get(step, {}) for step, pod in defaults.items()}
    return {step: pods["default"] | pod for step, pod in pods.items()}
