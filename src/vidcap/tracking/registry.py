"""One registered model: its versions, their tags, and the history of its champions."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.errors import VidcapError, some
from vidcap.progress import say
from vidcap.tracking.relocation import local_path
from vidcap.tracking.store import connected

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION, CHALLENGER = "champion", "challenger"
SCORES, MODEL_HASH, ROLLED_BACK = "vidcap.scores", "vidcap.model_hash", "rolled_back"  # tags of a version
SYNTHETIC = "synthetic demo"  # a run's parameter `data.name`
_HISTORY_TAG = "vidcap.champions"
_HISTORY_LENGTH = 200


@dataclass(frozen=True)
class History:
    versions: list[int]  # the champions that vidcap knows of, the latest last; some may have been deleted
    has_alias: bool
    moved: bool  # the latest got the alias without vidcap's record of it


class Registry:
    def __init__(self, client: "MlflowClient", workspace: Path, name: str) -> None:
        self.client, self.workspace, self.name = client, workspace, name

    def _model(self) -> Any:
        return _if_it_exists(lambda: self.client.get_registered_model(self.name))

    def _run(self, version: int) -> Any:
        run_id = self.version(version).run_id
        return _if_it_exists(lambda: self.client.get_run(run_id)) if run_id else None

    def create(self) -> None:
        from mlflow.exceptions import MlflowException

        if self._model() is None:
            try:
                self.client.create_registered_model(self.name, description="Captions videos. Made by vidcap.")
            except MlflowException:
                if self._model() is None:  # or else another run made it first
                    raise

    def aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(version) for alias, version in (model.aliases if model else {}).items()}

    def champion(self) -> int | None:
        return champions[-1] if (champions := self.champions()) else None

    def has_files(self, version: int) -> bool:
        """False once a version is deleted, or its run is, and `mlflow gc` has removed the files."""
        from mlflow.artifacts import list_artifacts

        if not (source := _if_it_exists(lambda: self.client.get_model_version_download_uri(self.name, str(version)))):
            return False
        if list_artifacts(source, tracking_uri=(store := self.client.tracking_uri)):
            return True
        # In a store that machines share, a local path may be on another machine's disk.
        return bool(local_path(source)) and not store.startswith("sqlite:") and self._run(version) is not None

    def is_synthetic(self, version: int) -> bool:
        return bool((run := self._run(version)) and run.data.params.get("data.name") == SYNTHETIC)

    def is_running(self, version: int) -> bool:
        return bool((run := self._run(version)) and run.info.status == "RUNNING")

    def validation_set(self, version: int) -> str | None:
        """A fingerprint of the clips and captions that its scores come from."""
        for used in run.inputs.dataset_inputs if (run := self._run(version)) else ():
            if any(tag.value == "val" for tag in used.tags):
                return str(used.dataset.digest)
        return None

    def advice_for_no_versions(self) -> str:
        others = self.client.search_registered_models()
        if names := [model.name for model in others if model.latest_versions and model.name != self.name]:
            return f"Give --name one of the models here: {some(names, 20)}."
        return "Make one with `vidcap run`."

    def versions(self) -> dict[int, "ModelVersion"]:
        found: list[ModelVersion] = []
        token = None
        quote = '"' if "'" in self.name else "'"
        while True:
            page = self.client.search_model_versions(f"name = {quote}{self.name}{quote}", 1000, page_token=token)
            found += page
            if not (token := page.token):
                return {int(item.version): item for item in sorted(found, key=lambda item: int(item.version))}

    def describe(self) -> list[dict[str, Any]]:
        aliases = self.aliases()
        return [
            {
                "version": number,
                "aliases": sorted(alias for alias, target in aliases.items() if target == number),
                "scores": json.loads(item.tags.get(SCORES, "{}")),
                "validation_set": self.validation_set(number),
                "has_files": self.has_files(number),
                "run_id": item.run_id,
                "run": item.tags.get("run"),
                "verdict": item.tags.get("verdict"),
                "reasons": item.tags.get("verdict_reasons"),
                "forced": {key: tag for key in ("by", "reason", "at") if (tag := item.tags.get(f"forced_{key}"))}
                or None,
                "rolled_back": item.tags.get(ROLLED_BACK),
            }
            for number, item in self.versions().items()
        ]

    def version(self, number: int) -> "ModelVersion":
        return self.client.get_model_version(self.name, str(number))

    def resolve(self, reference: str) -> int:
        """The number that an alias, `latest`, `3` or `v3` stands for."""
        alias, aliases = reference.removeprefix("@"), self.aliases()
        if alias == CHAMPION and (champion := self.champion()):
            if champion != aliases.get(CHAMPION):
                say(f"The champion is gone, so version {champion}, the one before it, stands in.")
            return champion
        if alias in aliases:
            return aliases[alias]
        versions = list(self.versions())
        if versions and alias == "latest":
            return versions[-1]
        if alias.removeprefix("v").isdecimal() and int(alias.removeprefix("v")) in versions:
            return int(alias.removeprefix("v"))
        if versions and alias == CHAMPION:
            raise VidcapError(
                f"The model '{self.name}' has no champion. `vidcap models` gives the gate's verdicts. Name a version, "
                f"as in --model {versions[-1]}, or choose a champion: vidcap promote {versions[-1]} --force"
            )
        advice = f"`vidcap models` lists its {len(versions)} versions." if versions else self.advice_for_no_versions()
        raise VidcapError(f"The model '{self.name}' has no version or alias '{reference}'. {advice}")

    def tag(self, version: int, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version), key, value[:5000])

    def set_alias(self, alias: str, version: int) -> None:
        """Two writers of a new alias can collide in the database; the second then only has to update it."""
        from mlflow.exceptions import MlflowException

        try:
            self.client.set_registered_model_alias(self.name, alias, str(version))
        except MlflowException:
            self.client.set_registered_model_alias(self.name, alias, str(version))

    def history(self) -> History:
        model = self._model()
        recorded = json.loads(model.tags.get(_HISTORY_TAG, "[]")) if model else []
        holder = int(model.aliases[CHAMPION]) if model and CHAMPION in model.aliases else None
        if holder is not None and recorded[-1:] != [holder]:
            return History([*recorded, holder], has_alias=True, moved=True)
        return History(recorded, has_alias=holder is not None, moved=False)

    def champions(self) -> list[int]:
        """The champions so far, the present one last. If that one is gone, the one before it stands in."""
        history = self.history()
        champions = list(history.versions)
        if not champions or self.has_files(champions[-1]):
            return champions if history.has_alias else []  # without the alias, someone took it off on purpose
        while champions and (not self.has_files(champions[-1]) or self.is_synthetic(champions[-1])):
            champions.pop()
        return champions

    def set_champion(self, champions: list[int]) -> None:
        """Make the last of `champions` the champion."""
        self.set_alias(CHAMPION, champions[-1])
        self.write_champions(champions)
        if self.aliases().get(CHALLENGER) == champions[-1]:
            self.client.delete_registered_model_alias(self.name, CHALLENGER)

    def write_champions(self, champions: list[int]) -> None:
        from mlflow.exceptions import MlflowException

        with suppress(MlflowException):  # as for an alias; `history` mends a tag that was not written
            self.client.set_registered_model_tag(self.name, _HISTORY_TAG, json.dumps(champions[-_HISTORY_LENGTH:]))


def _if_it_exists(get: Callable[[], Any]) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return get()
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


@contextmanager
def registry(workspace: Path, name: str) -> Iterator[Registry]:
    with connected(workspace) as client:
        yield Registry(client, workspace, name)
