"""Which registered versions a workspace still needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mlflow import MlflowClient

from vidcap.tracking.evaluation import EVALUATION
from vidcap.tracking.registry import ROLLED_BACK, Registry
from vidcap.tracking.relocation import ARTIFACTS, local_path
from vidcap.tracking.sharing import MODEL


@dataclass(frozen=True)
class Stored:
    name: str
    version: int
    folder: Path | None  # its MLflow model, if that is on this machine
    kept_because: str | None

    def __str__(self) -> str:
        return f"version {self.version} of '{self.name}'"


def stored_versions(client: MlflowClient, workspace: Path, newest: int, only: str | None = None) -> list[Stored]:
    """The versions of every registered model, since one that `only` leaves alone may use the files of another."""
    versions = [each for name in _names(client) for each in _of_model(Registry(client, workspace, name), newest, only)]
    needed = [each for each in versions if each.kept_because and each.folder]

    def checked(version: Stored) -> Stored:
        folder = version.folder
        user = next((each for each in needed if each.folder and folder and _overlap(each.folder, folder)), None)
        return replace(version, kept_because=f"{user} uses its files") if user and not version.kept_because else version

    return list(map(checked, versions))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _names(client: MlflowClient) -> Iterator[str]:
    token = None
    while True:
        page = client.search_registered_models(page_token=token)
        yield from (model.name for model in page)
        if not (token := page.token):
            return


def _of_model(models: Registry, newest: int, only: str | None) -> Iterator[Stored]:
    versions, aliases, champions = models.versions(), models.aliases(), models.history().versions
    root = (models.workspace / ARTIFACTS).resolve()
    for number, item in versions.items():
        path = local_path(models.client.get_model_version_download_uri(models.name, str(number)))
        folder = path and path.resolve()
        ours = folder and folder.is_relative_to(root) and folder.name == MODEL
        named = ", ".join(sorted(alias for alias, target in aliases.items() if target == number))
        reasons = {
            f"it has the alias {named}": named,
            "rollback can reach it": number in champions,
            f"it is in the stage {item.current_stage}": item.current_stage in ("Staging", "Production"),
            "it was rolled back, which a rerun must know": ROLLED_BACK in item.tags,
            "it is among the newest": number in list(versions)[-newest:],
            "--name names another model": only not in (None, models.name),
            "it is not this workspace's own": not (folder and ours and (folder.parent / EVALUATION).exists()),
            "its run has not ended": models.is_running(number),
        }
        reason = next((reason for reason, holds in reasons.items() if holds), None)
        yield Stored(models.name, number, folder, reason)
