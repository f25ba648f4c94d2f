"""Turn captioned videos into a registered model that captions new ones."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vidcap.api import Captioner

__all__ = ["Captioner"]

# The libraries below vidcap report usage to their makers unless told not to. A user's own choice wins.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("DVC_NO_ANALYTICS", "true")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name == "Captioner":  # on demand, because it imports torch
        from vidcap.api import Captioner

        return Captioner
    raise AttributeError(f"module 'vidcap' has no attribute {name!r}")
