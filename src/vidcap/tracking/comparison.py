"""What differs between runs: settings, scores with intervals, and the clips that changed most."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from vidcap.errors import VidcapError
from vidcap.scoring.meteor import Meteor
from vidcap.scoring.per_clip import References
from vidcap.scoring.significance import bootstrap
from vidcap.tracking.evaluation import Evaluation, groups_of
from vidcap.tracking.pairing import Pairing, pair
from vidcap.tracking.registry import Registry

_CLIPS_SHOWN = 10


def compare(models: Registry, references: Sequence[str]) -> dict[str, Any]:
    """Each is a version, an alias or a run id. All that follow the first are compared with it."""
    with Meteor() as meteor:
        runs = [_run_id(models, reference) for reference in references]
        params = [models.client.get_run(run).data.params for run in runs]
        pairs = [_compare_two(models, [runs[0], run], meteor) for run in runs[1:]]
    settings = [
        {"key": key, "values": values}
        for key in sorted({key for each in params for key in each})
        if len(set(values := [each.get(key) for each in params])) > 1
    ]
    return {"runs": runs, "settings": settings, "comparisons": pairs}


def _compare_two(models: Registry, runs: list[str], meteor: Meteor) -> dict[str, Any]:
    """Differences are the second's lead, on the gate's clips."""
    before, after = (models.client.get_run(run).data.params for run in runs)
    changed = [key for key in sorted({*before, *after}) if before.get(key) != after.get(key)]
    paired = _paired(models, *runs)
    clips = paired.clips
    result: dict[str, Any] = {
        "runs": runs,
        "settings": [{"key": key, "a": before.get(key), "b": after.get(key)} for key in changed],
        "clips": len(clips),
        "notes": paired.notes,
        "scores": {},
        "changed": [],
    }
    if len(clips) < 2:
        return result
    truth = References.of_captions(paired.references)
    predicted = paired.others, paired.captions
    then, now = (truth.score_captions(captions, meteor) for captions in predicted)
    for metric, lead in bootstrap(now, then, groups=groups_of(clips)).items():
        result["scores"][metric] = {"a": then.totals()[metric], "b": now.totals()[metric], **asdict(lead)}
    gains = now.cider - then.cider
    for at in np.argsort(-abs(gains), kind="stable")[:_CLIPS_SHOWN]:
        if predicted[0][at] != predicted[1][at]:
            result["changed"].append(
                {"id": clips[at]["id"], "a": predicted[0][at], "b": predicted[1][at], "CIDEr": gains[at]}
            )
    return result


def _paired(models: Registry, first: str, second: str) -> Pairing:
    a, b = (Evaluation.of_run(models.workspace, run) for run in (first, second))
    version = next((number for number, item in models.versions().items() if item.run_id == first), None)
    try:
        if version is not None:
            return pair(models, b, a, version)
        cause = "its run registered no version under this name."
    except VidcapError as error:
        cause = str(error)
    stored = a.captions_of(b.val, "label") | a.captions_of(b.val, "hash")
    fair = [clip for clip in b.val if not a.trained_on(clip)]
    clips = [clip for clip in fair if clip["id"] in stored]
    note = f"The gate would use {len(fair):,} clips, but A cannot be rescored on the rest: {cause}"
    return Pairing(clips, [stored[clip["id"]] for clip in clips], [note] if len(clips) < len(fair) else [])


def _run_id(models: Registry, reference: str) -> str:
    if re.fullmatch("[0-9a-f]{32}", reference):
        return reference
    return str(models.version(models.resolve(reference)).run_id)
