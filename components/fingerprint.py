"""Tell whether an image holds the same code as the machine that compiles the pipeline."""

from pathlib import Path

from vidcap.software import code_hash
from vidcap.stages.graph import STAGES
from vidcap.storage import digest, file_hash

OTHER_CODE = "The image holds another build of vidcap than this machine does."


def fingerprint() -> str:
    """Of the code that a run's steps call."""
    own = [file_hash(file) for file in sorted(Path(__file__).parent.glob("*.py"))]
    return digest([own, code_hash("vidcap.stages.wiring", *(f"vidcap.stages.{stage.module}" for stage in STAGES))])
