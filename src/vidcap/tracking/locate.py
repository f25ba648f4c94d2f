"""From a model's alias, version, URI or folder to a model folder on this machine."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vidcap.errors import VidcapError
from vidcap.storage import default_workspace, digest, is_published, read_json
from vidcap.tracking.downloads import downloaded
from vidcap.tracking.registry import Registry, registry
from vidcap.tracking.store import look_up_locally

BUNDLE = Path("artifacts", "model")  # within an MLflow model
VERSION_FILE = "version.json"


def locate(model: str, workspace: str | Path | None, name: str) -> tuple[Path, int | None]:
    """The folder, and the registered version if it is known."""
    if is_published(Path(model)):
        return Path(model), None
    if is_published(Path(model) / BUNDLE):
        return Path(model) / BUNDLE, version_of(Path(model) / BUNDLE)
    if uri := re.fullmatch(r"models:/([^/@]+)[/@]([^/]+)", model):
        name, model = uri.groups()
    elif not re.fullmatch(r"@?[\w-]+", model):
        raise VidcapError(f"{model} is not a model's folder, nor an alias, a version or a models:/ URI.")
    workspace = Path(workspace or default_workspace())
    if (found := look_up_locally(workspace, name, model)) and (folder := _in_place(found[0])):
        return folder, found[1]
    with registry(workspace, name) as models:
        version = models.resolve(model)
        return fetch(models, version), version


def version_of(bundle: Path) -> int | None:
    file = bundle.parent / VERSION_FILE
    return int(read_json(file)) if file.exists() else None


def fetch(models: Registry, version: int) -> Path:
    """A version's model folder: in place if the store is on this machine, or else a copy."""
    source = models.client.get_model_version_download_uri(models.name, str(version))
    if in_place := _in_place(source):
        return in_place

    def download(folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        uri = f"{source}/{BUNDLE.as_posix()}"
        download_artifacts(uri, dst_path=str(folder), tracking_uri=models.client.tracking_uri)

    # A version's files never change, but one that is deleted may leave its number and its place to another.
    key = digest([models.client.tracking_uri, source, models.version(version).creation_timestamp])
    return downloaded(key[:32], download) / BUNDLE.name


def _in_place(source: str) -> Path | None:
    parts = urlsplit(source)
    return Path(unquote(parts.path)) / BUNDLE if parts.scheme in ("", "file") else None
