"""Turn captioned videos into a registered model that captions new ones."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vidcap.api import Captioner
    from vidcap.errors import VidcapError
    from vidcap.operations import evaluate, run, score, validate

__all__ = ["Captioner", "VidcapError", "evaluate", "run", "score", "validate"]

# The libraries below vidcap report usage to their makers unless told not to. A user's own choice wins.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("DVC_NO_ANALYTICS", "true")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'vidcap' has no attribute {name!r}")
    module = {"Captioner": "api", "VidcapError": "errors"}.get(name, "operations")
    return getattr(import_module(f"vidcap.{module}"), name)  # on demand, because the captioner imports torch
