"""The Python interface: the captioner, with the ways to find a registered model."""

from pathlib import Path
from typing import Self

from vidcap import captioner
from vidcap.settings.sections import DEFAULT_NAME, PRETRAINED
from vidcap.tracking.locate import locate


class Captioner(captioner.Captioner):
    @classmethod
    def load(
        cls, model: str | int | Path = "champion", workspace: str | Path | None = None, name: str = DEFAULT_NAME
    ) -> Self:
        """Load an alias or a version of a registered model, a `models:/` URI, or a folder, which needs no MLflow.

        "pretrained" is the vision-language model before any tuning, which needs no workspace.
        """
        if model == PRETRAINED:
            return cls(None)
        folder, version = locate(model if isinstance(model, Path) else str(model), workspace, name)
        return cls(folder, version=version)
