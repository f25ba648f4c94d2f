"""The registered model as MLflow calls it. MLflow runs this file as a script, so that nothing is pickled."""

from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from vidcap.tracking.locate import version_of

if TYPE_CHECKING:
    from vidcap.captioner import Captioner


class CaptioningModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._folder = Path(context.artifacts["model"])
        self._lock = Lock()

    @cached_property
    def _captioner(self) -> "Captioner":
        from vidcap.captioner import Captioner

        return Captioner(self._folder, version=version_of(self._folder))

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        from vidcap.uploads import caption_rows, max_upload_bytes

        rows = pd.DataFrame(model_input).to_dict("records")
        with self._lock:  # MLflow's server calls from several threads
            return pd.DataFrame(caption_rows(self._captioner, rows, max_upload_bytes()), dtype=object)


set_model(CaptioningModel())
