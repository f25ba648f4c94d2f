"""From a model's alias, version, URI or folder to a model folder on this machine."""

import re
from pathlib import Path
from urllib.parse import unquote

from vidcap.errors import VidcapError
from vidcap.storage import default_workspace, digest, is_published, read_json
from vidcap.tracking.downloads import downloaded, hold
from vidcap.tracking.registry import Registry, registry
from vidcap.tracking.relocation import ARTIFACTS, local_path

BUNDLE = Path("artifacts", "model")  # within an MLflow model
VERSION_FILE = "version.json"


def registered_as(model: str | Path, name: str) -> tuple[str, str] | None:
    """The registered model's name and the alias or version that `model` stands for. None stands for a folder."""
    if uri := re.fullmatch(r"models:/([^/@]+)[/@]([^/]+)", str(model)):
        return uri[1], uri[2]
    return (name, model) if isinstance(model, str) and re.fullmatch(r"@?[\w-]+", model) else None


def locate(model: str | Path, workspace: str | Path | None, name: str) -> tuple[Path, int | None]:
    """The folder, and the registered version if it is known. A bare word is an alias, whatever folders there are."""
    if not (registered := registered_as(model, name)):
        return _folder(Path(model))
    name, reference = registered
    try:
        with registry(Path(workspace or default_workspace()), name) as models:
            version = models.resolve(reference)
            return fetch(models, version), version
    except VidcapError as error:
        if reference == model and Path(reference).is_dir():
            raise VidcapError(f"{error}\nFor the folder of that name, write ./{reference}") from error
        raise


def _folder(path: Path) -> tuple[Path, int | None]:
    if is_published(path):
        return hold(path), None
    if is_published(path / BUNDLE):
        return path / BUNDLE, version_of(path / BUNDLE)
    raise VidcapError(f"{path} is not a model's folder, nor an alias, a version or a models:/ URI.")


def version_of(bundle: Path) -> int | None:
    """Every registered model's script calls this as it loads, so this also keeps `prune` off the folder."""
    file = hold(bundle).parent / VERSION_FILE
    return int(read_json(file)) if file.exists() else None


def fetch(models: Registry, version: int) -> Path:
    """A version's model folder: in place if the store is on this machine, or else a copy. `prune` spares it."""
    source = models.client.get_model_version_download_uri(models.name, str(version))
    if path := local_path(source):
        if not (folder := hold(_within(models.workspace, source) or path / BUNDLE)).is_dir():
            raise VidcapError(f"The files of version {version} are no longer in {path}. Choose another with --model.")
        return folder

    def download(folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        uri = f"{source}/{BUNDLE.as_posix()}"
        download_artifacts(uri, dst_path=str(folder), tracking_uri=models.client.tracking_uri)

    # A version's files never change, but one that is deleted may leave its number and its place to another.
    key = digest([models.client.tracking_uri, source, models.version(version).creation_timestamp])
    return downloaded(key[:32], download) / BUNDLE.name


def _within(workspace: Path, source: str) -> Path | None:
    """The model's folder in this workspace, wherever the workspace was when the model was registered."""
    folder = workspace / ARTIFACTS / unquote(source.rpartition(f"/{ARTIFACTS}/")[2]) / BUNDLE
    return folder if f"/{ARTIFACTS}/" in source and is_published(folder) else None
