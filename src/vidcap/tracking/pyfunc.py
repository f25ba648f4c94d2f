"""The registered model as MLflow calls it. MLflow runs this file as a script, so that nothing is pickled."""

import sys
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from vidcap import software
from vidcap.tracking.locate import version_of


class CaptioningModel(PythonModel):
    def load_context(self, context: Any) -> None:
        from vidcap.captioner import Captioner  # only here, so that packaging a model needs no torch

        # A model that was loaded earlier may have brought an older vidcap, whose workers go by the path alone.
        sys.path.insert(0, str(Path(software.__file__).parents[1]))
        folder = Path(context.artifacts["model"])
        self._captioner = Captioner(folder, version=version_of(folder))
        self._captioner.warm_up()  # or the first request could outlast the server's time limit
        self._lock = Lock()  # MLflow's server calls from several threads

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        from vidcap.uploads import caption_rows, max_upload_bytes

        rows = pd.DataFrame(model_input).to_dict("records")
        with self._lock:
            return pd.DataFrame(caption_rows(self._captioner, rows, max_upload_bytes()), dtype=object)


set_model(CaptioningModel())
