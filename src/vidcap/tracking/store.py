"""Reach MLflow: the server that MLFLOW_TRACKING_URI names, or else SQLite in the workspace."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from filelock import FileLock

from vidcap.errors import VidcapError, without_secrets
from vidcap.storage import manifest_of, replacing
from vidcap.tracking.relocation import ARTIFACTS, relocate

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"

_GATEWAY = re.compile(r"too many 50[234] error")  # a proxy whose server is down


class Unreachable(VidcapError):
    """The server does not answer, which may pass."""


def named_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def _sqlite(path: Path) -> str:
    return "sqlite:///" + re.sub(r"[%?#]", lambda match: quote(match[0]), str(path.absolute()))


def tracking_uri(workspace: Path) -> str:
    return named_uri() or _sqlite(workspace / DATABASE)


def has_store(workspace: Path) -> bool:
    return bool(named_uri()) or (workspace / DATABASE).exists()


def artifact_location(workspace: Path) -> str | None:
    """For a new experiment. A server chooses its own; a bare database would write under the current folder."""
    uri = tracking_uri(workspace)
    return None if uri.startswith(("http:", "https:", "databricks")) else (workspace.absolute() / ARTIFACTS).as_uri()


@contextmanager
def connected(workspace: Path, create: bool = False) -> Iterator["MlflowClient"]:
    """A client. MLflow's failures inside the block become errors that say where they happened."""
    if not has_store(workspace) and not create:
        raise VidcapError(
            f"The workspace {workspace} has no runs. Name another with --workspace, set MLFLOW_TRACKING_URI, "
            "or make one with `vidcap run --demo`."
        )
    uri = tracking_uri(workspace)
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    if registry_uri.startswith("databricks"):
        raise VidcapError(
            "vidcap does not support the model registries of Databricks. Name an MLflow server in "
            "MLFLOW_TRACKING_URI, or unset it and MLFLOW_REGISTRY_URI to use the workspace's own store."
        )
    import requests
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import DBAPIError

    try:
        if not has_store(workspace):
            _create_database(workspace)
        client = MlflowClient(uri, registry_uri)
        if database := _database_in_a_workspace(uri):
            relocate(database, client.get_experiment("0").artifact_location)
        yield client
    except (MlflowException, DBAPIError, sqlite3.Error) as error:
        cause = str(error.orig if isinstance(error, DBAPIError) else error)
        advice = "\nIf the disk is full, free some space and give the same command." if "disk" in cause else ""
        down = isinstance(error.__context__, requests.ConnectionError | requests.Timeout) or _GATEWAY.search(cause)
        kind = Unreachable if down else VidcapError
        raise kind(without_secrets(f"MLflow at {uri} failed: {cause}{advice}")) from error


def _database_in_a_workspace(uri: str) -> Path | None:
    """A read-only one is left as it is. `locate` still finds its models."""
    path = Path(unquote(uri.removeprefix("sqlite:///")))
    ours = path.name == DATABASE and manifest_of(path.parent).get("kind") == "workspace"
    return path if ours and os.access(path, os.W_OK) else None


def _create_database(workspace: Path) -> None:
    """Build the schema aside: MLflow cannot open a database whose migrations were cut off."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    workspace.mkdir(parents=True, exist_ok=True)
    with FileLock(workspace / ".mlflow.lock"):
        if not (workspace / DATABASE).exists():
            with replacing(workspace / DATABASE) as draft:
                SqlAlchemyStore(_sqlite(draft), artifact_location(workspace)).engine.dispose()
