"""One registered model: its versions, their tags, and the line of its champions."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.errors import VidcapError
from vidcap.tracking.store import connected

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION, CHALLENGER = "champion", "challenger"
SCORES, ROLLED_BACK = "vidcap.scores", "rolled_back"  # tags of a version
_LINE = "vidcap.champions"
_LINE_LENGTH = 200


class Registry:
    def __init__(self, client: "MlflowClient", workspace: Path, name: str) -> None:
        self.client, self.workspace, self.name = client, workspace, name

    def _model(self) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def create(self) -> None:
        from mlflow.exceptions import MlflowException

        if self._model() is None:
            with suppress(MlflowException):  # another run made it first; anything else fails the next call
                self.client.create_registered_model(self.name, description="Captions videos. Made by vidcap.")

    def aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(version) for alias, version in (model.aliases if model else {}).items()}

    def champion(self) -> int | None:
        return self.aliases().get(CHAMPION)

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
        if (alias := reference.removeprefix("@")) in (aliases := self.aliases()):
            return aliases[alias]
        versions = list(self.versions())
        if versions and alias == "latest":
            return versions[-1]
        if alias.removeprefix("v").isdecimal() and int(alias.removeprefix("v")) in versions:
            return int(alias.removeprefix("v"))
        advice = f"`vidcap models` lists its {len(versions)} versions." if versions else "Make one with `vidcap run`."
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

    def line(self) -> list[int]:
        """The champions so far, the present one last, even if someone set it in MLflow's UI."""
        model = self._model()
        line = json.loads(model.tags.get(_LINE, "[]")) if model else []
        champion = int(model.aliases[CHAMPION]) if model and CHAMPION in model.aliases else None
        return [] if champion is None else line if line[-1:] == [champion] else [*line, champion]

    def crown(self, line: list[int]) -> None:
        """Make the last of `line` the champion."""
        from mlflow.exceptions import MlflowException

        self.set_alias(CHAMPION, line[-1])
        with suppress(MlflowException):  # as for an alias; `line` mends a tag that was not written
            self.client.set_registered_model_tag(self.name, _LINE, json.dumps(line[-_LINE_LENGTH:]))
        if self.aliases().get(CHALLENGER) == line[-1]:
            self.client.delete_registered_model_alias(self.name, CHALLENGER)


@contextmanager
def registry(workspace: Path, name: str) -> Iterator[Registry]:
    with connected(workspace) as client:
        yield Registry(client, workspace, name)
