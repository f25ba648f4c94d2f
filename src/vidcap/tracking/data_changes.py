"""What was added to, removed from or edited in the data, between two runs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from vidcap.errors import VidcapError
from vidcap.storage import read_json
from vidcap.tracking.registry import Registry
from vidcap.tracking.runs import run_artifact

DATA, CHANGES = "data.json", "data_changes.json"  # among a run's artifacts


class UsedClip(TypedDict):
    split: str
    category: str | None
    captions: list[str]
    hash: str


@dataclass(frozen=True)
class Change:
    clip: str
    what: str  # such as "clip added" or "caption edited"
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class DataChanges:
    version: int  # the champion
    changes: list[Change] = field(default_factory=list)
    unknown: bool = False  # the data differs, but the champion's run has no list of its clips


def changes_since(models: Registry, version: int, run_id: str, clips: Mapping[str, UsedClip]) -> DataChanges | None:
    """How the clips of this run differ from those of a version's run. None if they do not, or if that run is gone."""
    from mlflow.exceptions import MlflowException

    try:
        earlier = str(models.version(version).run_id)
        fingerprints = {models.client.get_run(run).data.params.get("data.fingerprint") for run in (earlier, run_id)}
    except MlflowException:
        return None
    if len(fingerprints) == 1:
        return None
    try:
        with run_artifact(models.workspace, earlier, DATA) as file:
            changes = list_changes(read_json(file)["clips"], clips)
    except VidcapError:
        return DataChanges(version, unknown=True)
    return DataChanges(version, changes) if changes else None


def list_changes(before: Mapping[str, UsedClip], after: Mapping[str, UsedClip]) -> list[Change]:
    """In the order of the clips' ids."""
    changes = []
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            changes.append(Change(name, "clip added", after=_summary(after[name])))
        elif name not in after:
            changes.append(Change(name, "clip removed", before=_summary(before[name])))
        elif (old := before[name]) != (new := after[name]):
            if old["hash"] != new["hash"]:
                changes.append(Change(name, "content changed", old["hash"][:12], new["hash"][:12]))
            if old["split"] != new["split"]:
                changes.append(Change(name, "split changed", old["split"], new["split"]))
            if old["category"] != new["category"]:
                changes.append(Change(name, "category changed", old["category"] or "", new["category"] or ""))
            changes += _caption_changes(name, old["captions"], new["captions"])
    return changes


def _summary(clip: UsedClip) -> str:
    more = len(clip["captions"]) - 1
    return f"{clip['split']}: {clip['captions'][0]}" + (f" (and {more:,} more)" if more else "")


def _caption_changes(clip: str, before: list[str], after: list[str]) -> list[Change]:
    """Their order does not count. A caption that is gone was edited into the new one that shares most of its words."""
    gone, new = list((Counter(before) - Counter(after)).elements()), list((Counter(after) - Counter(before)).elements())
    changes = []
    for old in gone:
        words = set(old.lower().split())
        shared = [len(words.intersection(each.lower().split())) for each in new]
        if new and (len(gone) == len(new) == 1 or 2 * max(shared) >= len(words)):
            changes.append(Change(clip, "caption edited", old, new.pop(shared.index(max(shared)))))
        else:
            changes.append(Change(clip, "caption removed", before=old))
    return changes + [Change(clip, "caption added", after=caption) for caption in new]
