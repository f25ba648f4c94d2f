"""A run's validation clips and captions, and a fair comparison with another model on those clips."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidcap.errors import ClipError, VidcapError
from vidcap.progress import say
from vidcap.recipes.schema import from_plain
from vidcap.recipes.settings import Gate
from vidcap.scoring.gate import Verdict, judge
from vidcap.storage import file_hash, read_json
from vidcap.tracking.locate import fetch
from vidcap.tracking.registry import Registry
from vidcap.tracking.runs import run_artifact

EVALUATION = "evaluation.json"

ClipRecord = dict[str, Any]  # id, hash, label, category, references, caption


@dataclass(frozen=True)
class Evaluation:
    val: list[ClipRecord]
    trained: set[str]  # the hashes and labels of the training clips
    baseline: str
    arrays: dict[str, dict[str, str]]  # precomputed feature -> clip id -> checksum
    gate: Gate
    paths: dict[str, str]  # where the validation videos were
    features: str  # where the feature tables were

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Evaluation":
        fields: dict[str, Any] = stored | {"trained": set(stored["trained"]), "gate": from_plain(Gate, stored["gate"])}
        return cls(**fields)

    @classmethod
    def of_run(cls, workspace: Path, run_id: str) -> "Evaluation":
        with run_artifact(workspace, run_id, EVALUATION) as file:
            return cls.of(read_json(file))

    @classmethod
    def of_version(cls, models: Registry, version: int) -> "Evaluation":
        if not (run_id := models.version(version).run_id):
            raise VidcapError(f"Version {version} does not come from a vidcap run.")
        return cls.of_run(models.workspace, run_id)

    def trained_on(self, clip: ClipRecord) -> bool:
        return clip["hash"] in self.trained or clip["label"] in self.trained

    def captions_of(self, clips: list[ClipRecord], by: str) -> dict[str, str]:
        """This model's stored captions of another evaluation's clips, matched by "hash" or by "label"."""
        stored = {clip[by]: clip["caption"] for clip in self.val}
        return {clip["id"]: stored[clip[by]] for clip in clips if clip[by] in stored}


def compare_with(models: Registry, challenger: Evaluation, version: int) -> Verdict:
    """Judge a challenger against a registered version, on those of its validation clips that are fair to both."""
    try:
        champion = Evaluation.of_version(models, version)
        clips = [clip for clip in challenger.val if not champion.trained_on(clip)]
        notes = []
        if seen := len(challenger.val) - len(clips):
            notes.append(
                f"Version {version} was trained on {seen:,} of the {len(challenger.val):,} validation clips, "
                "so those are left out."
            )
        if not clips:
            return Verdict("inconclusive", (*notes, "No clip is left for a fair comparison."), version)
        captions = champion.captions_of(clips, "hash")
        if new := [clip for clip in clips if clip["id"] not in captions]:
            try:
                captions |= _recaption(models, version, champion, challenger, new)
                notes.append(f"The data has changed, so version {version} was rescored on {len(new):,} clips.")
            except VidcapError:
                # The same ids with the same references are the same clips, given once as videos and once as arrays.
                captions |= champion.captions_of(new, "label")
                if len(captions) < len(clips):
                    raise
    except VidcapError as error:
        return Verdict("inconclusive", (f"Version {version} cannot be rescored on these clips: {error}",), version)
    ours, theirs = [clip["caption"] for clip in clips], [captions[clip["id"]] for clip in clips]
    return judge(ours, theirs, [clip["references"] for clip in clips], challenger.gate).noting(notes, version)


def _recaption(
    models: Registry, version: int, champion: Evaluation, challenger: Evaluation, clips: list[ClipRecord]
) -> dict[str, str]:
    from vidcap.captioner import Captioner
    from vidcap.features.table import FeatureTable

    say(f"Captioning {len(clips):,} validation clips with version {version}, which has not seen them.")
    ids = [clip["id"] for clip in clips]
    captioner = Captioner(fetch(models, version))
    arrays = {}
    for name in captioner.precomputed:
        ours, theirs = challenger.arrays.get(name, {}), champion.arrays[name]
        shared = ours.keys() & theirs.keys()
        if 2 * sum(ours[clip] == theirs[clip] for clip in shared) <= len(shared):
            raise VidcapError(f"it needs the precomputed feature '{name}' that it was trained on.")
        table = FeatureTable(Path(challenger.features) / name)
        if not all(clip in table for clip in ids) or table.checksums(ids) != [ours[clip] for clip in ids]:
            raise VidcapError(f"the arrays of '{name}' are no longer in {challenger.features}.")
        arrays[name] = table.arrays(ids)
    videos = []
    for clip in clips if captioner.needs_video else ():
        if clip["id"] not in challenger.paths:
            raise VidcapError("it needs videos, and this run had none.")
        videos.append(Path(challenger.paths[clip["id"]]))
        if not videos[-1].is_file() or file_hash(videos[-1]) != clip["hash"]:
            raise ClipError(f"{videos[-1]} is gone or has changed.")
    return dict(zip(ids, captioner.caption(videos, features=arrays), strict=True))
