"""Compare two models on clips that are fair to both. The gate and `vidcap compare` use the same ones."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vidcap.data.video import Clip
from vidcap.errors import ClipError, VidcapError
from vidcap.progress import say
from vidcap.scoring.gate import Verdict, judge
from vidcap.scoring.per_clip import References
from vidcap.settings.sections import Gate
from vidcap.storage import file_hash
from vidcap.tracking.evaluation import ClipRecord, Evaluation, groups_of
from vidcap.tracking.locate import fetch
from vidcap.tracking.registry import Registry

_RELATED = 0.25  # the share of its training clips that a champion has in common with a model of the same data
_HOLDS_ITS_OWN = 0.95  # of the champion's CIDEr


@dataclass(frozen=True)
class Pairing:
    clips: list[ClipRecord]  # each with the caption of the model that was validated on it
    others: list[str]  # the other model's captions
    notes: list[str]

    @property
    def captions(self) -> list[str]:
        return [clip["caption"] for clip in self.clips]

    @property
    def references(self) -> list[list[str]]:
        return [clip["references"] for clip in self.clips]


def pair(models: Registry, owner: Evaluation, other: Evaluation, version: int) -> Pairing:
    """The owner's validation clips that the other model, `version`, was not trained on. It captions the new ones."""
    clips = [clip for clip in owner.val if not other.trained_on(clip)]
    notes = []
    if seen := len(owner.val) - len(clips):
        notes.append(
            f"Version {version} was trained on {seen:,} of the {len(owner.val):,} validation clips, "
            "so those are left out."
        )
    captions = other.captions_of(clips, "hash")
    if new := [clip for clip in clips if clip["id"] not in captions]:
        try:
            captions |= _recaption(models, version, other, owner, new)
            notes.append(f"The data has changed, so version {version} was rescored on {len(new):,} clips.")
        except VidcapError:
            # The same ids with the same references are the same clips, given once as videos and once as arrays.
            captions |= other.captions_of(new, "label")
            if len(captions) < len(clips):
                raise
    return Pairing(clips, [captions[clip["id"]] for clip in clips], notes)


def compare_with(models: Registry, challenger: Evaluation, version: int) -> Verdict:
    """Judge a challenger against a registered version, on the challenger's validation clips."""
    try:
        paired = pair(models, challenger, Evaluation.of_version(models, version), version)
    except VidcapError as error:
        return Verdict("inconclusive", (f"Version {version} cannot be rescored on these clips: {error}",), version)
    if not paired.clips:
        return Verdict("inconclusive", ("No clip is left for a fair comparison.", *paired.notes), version)
    verdict = judge(paired.captions, paired.others, paired.references, challenger.gate, groups_of(paired.clips))
    return verdict.noting(paired.notes, version)


def why_unrelated(models: Registry, challenger: Evaluation, version: int, against: int) -> str | None:
    """A model of other data wins on its own clips, so it must also hold its own on those of the version `against`.

    Returns why it does not, or None if it does or if the two have their data in common.
    """
    champion = Evaluation.of_version(models, against)
    same_validation = 2 * len(challenger.unseen(champion.val)) <= len(champion.val)
    if same_validation or len(champion.trained & challenger.trained) > _RELATED * len(champion.trained):
        return None
    opening = f"Version {against} comes from other data, and version {version}"
    advice = "Give a new data set its own --name."
    try:
        paired = pair(models, champion, challenger, version)
    except VidcapError as error:
        return f"{opening} cannot be scored on its validation clips: {error} {advice}"
    if len(paired.clips) < Gate.MIN_CLIPS:
        return f"{opening} can be scored on only {len(paired.clips)} of its validation clips. {advice}"
    truth = References.of_captions(paired.references)
    ours, theirs = (truth.score_captions(captions).cider.mean() for captions in (paired.others, paired.captions))
    if ours < _HOLDS_ITS_OWN * theirs:
        return f"{opening} scores CIDEr {ours:.3f} on its validation clips, against {theirs:.3f}. {advice}"
    return None


def _recaption(
    models: Registry, version: int, trained: Evaluation, owner: Evaluation, clips: list[ClipRecord]
) -> dict[str, str]:
    from vidcap.captioner import Captioner
    from vidcap.features.table import FeatureTable

    say(f"Captioning {len(clips):,} validation clips with version {version}, which has not seen them.")
    ids = [clip["id"] for clip in clips]
    captioner = Captioner(fetch(models, version))
    arrays = {}
    for name in captioner.precomputed:
        ours, theirs = owner.arrays.get(name, {}), trained.arrays[name]
        shared = ours.keys() & theirs.keys()
        if 2 * sum(ours[clip] == theirs[clip] for clip in shared) <= len(shared):
            raise VidcapError(f"it needs the precomputed feature '{name}' that it was trained on.")
        table = FeatureTable(Path(owner.features) / name)
        if not all(clip in table for clip in ids) or table.checksums(ids) != [ours[clip] for clip in ids]:
            raise VidcapError(f"the arrays of '{name}' are no longer in {owner.features}.")
        arrays[name] = table.arrays(ids)
    videos, hash_of = [], cache(file_hash)
    for clip in clips if captioner.needs_video else ():
        if clip["id"] not in owner.paths:
            raise VidcapError("it needs videos, and that run had none.")
        span = clip.get("span", {})
        videos.append(video := Clip(Path(owner.paths[clip["id"]]), start=span.get("start", 0.0), end=span.get("end")))
        if not video.path.is_file() or video.content_hash(hash_of(video.path)) != clip["hash"]:
            raise ClipError(f"{video.path} is gone or has changed.")
    return dict(zip(ids, captioner.caption(videos, features=arrays), strict=True))
