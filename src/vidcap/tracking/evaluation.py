"""What a run stores so that its model can be compared with any other later."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vidcap.errors import VidcapError
from vidcap.scoring.significance import independent_groups
from vidcap.settings.schema import from_plain
from vidcap.settings.sections import Gate
from vidcap.storage import digest, read_json
from vidcap.tracking.registry import Registry
from vidcap.tracking.runs import run_artifact

EVALUATION = "evaluation.json"
_FORMAT_1_CONFIDENCE = 0.8  # the default then, which passed too many equal models

ClipRecord = dict[str, Any]  # id, hash, label, copies, category, references, caption, and for a span, span


def label_of(clip: str, references: list[str]) -> str:
    """It still names a clip after that is re-encoded, or when only its features are at hand."""
    return digest([clip, sorted(references)])[:32]


def groups_of(clips: list[ClipRecord]) -> np.ndarray:
    return independent_groups([clip.get("span") for clip in clips])


@dataclass(frozen=True)
class Evaluation:
    val: list[ClipRecord]
    trained: set[str]  # the hashes and labels of the training clips, and the hashes of their whole videos
    baseline: str
    arrays: dict[str, dict[str, str]]  # precomputed feature -> clip id -> checksum
    gate: Gate
    paths: dict[str, str]  # where the validation videos were
    features: str  # where the feature tables were

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Evaluation":
        fields: dict[str, Any] = stored | {"trained": set(stored["trained"])}
        gate = dict(stored["gate"])
        if fields.pop("format", 1) == 1 and gate.get("confidence") == _FORMAT_1_CONFIDENCE:
            del gate["confidence"]
        fields["gate"] = from_plain(Gate, gate)
        return cls(**fields)

    @classmethod
    def of_run(cls, workspace: Path, run_id: str) -> "Evaluation":
        with run_artifact(workspace, run_id, EVALUATION) as file:
            return cls.of(_in_workspace(read_json(file), workspace.absolute()))

    @classmethod
    def of_version(cls, models: Registry, version: int) -> "Evaluation":
        if not (run_id := models.version(version).run_id):
            raise VidcapError(f"Version {version} does not come from a vidcap run.")
        return cls.of_run(models.workspace, run_id)

    def trained_on(self, clip: ClipRecord) -> bool:
        """Training on any part of a video counts for all of its spans."""
        video = clip["span"]["video"] if "span" in clip else clip["hash"]
        return not self.trained.isdisjoint([clip["hash"], video, clip["label"], *clip.get("copies", ())])

    def captions_of(self, clips: list[ClipRecord], by: str) -> dict[str, str]:
        """This model's stored captions of another evaluation's clips, matched by "hash" or by "label"."""
        stored = {clip[by]: clip["caption"] for clip in self.val}
        return {clip["id"]: stored[clip[by]] for clip in clips if clip[by] in stored}

    def unseen(self, clips: list[ClipRecord]) -> list[ClipRecord]:
        """The clips of another evaluation that this model was neither trained nor validated on."""
        validated = self.captions_of(clips, "hash") | self.captions_of(clips, "label")
        return [clip for clip in clips if clip["id"] not in validated and not self.trained_on(clip)]


def _in_workspace(stored: dict[str, Any], workspace: Path) -> dict[str, Any]:
    """Files that were inside the run's workspace are found in this one, if that was moved here."""
    features = Path(stored["features"])
    if features.parts[-2:] != ("outputs", "extract"):
        return stored

    def moved(path: str) -> str:
        if not Path(path).is_relative_to(features.parents[1]):
            return path
        here = workspace / Path(path).relative_to(features.parents[1])
        return str(here) if here.exists() and not Path(path).exists() else path

    return stored | {"features": moved(str(features)), "paths": {k: moved(v) for k, v in stored["paths"].items()}}
