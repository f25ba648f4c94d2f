"""Check the captions and every clip, set aside what cannot be used, and record the content of the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vidcap.data import limits, video
from vidcap.data.captions import SPLITS, Annotation, read_captions, seeded_split
from vidcap.data.videos_folder import NameIndex, videos_under
from vidcap.data.workers import WorkerLost, results, with_retry
from vidcap.errors import ClipError, VidcapError, some
from vidcap.features.precomputed import PrecomputedArrays, content_hash
from vidcap.features.table import checksum
from vidcap.hardware import cores
from vidcap.memo import HASHES, Memo
from vidcap.progress import bar, say
from vidcap.recipes.settings import Checks, Precomputed, Recipe
from vidcap.stages.expectations import check_tables
from vidcap.stages.plan import code_fingerprint
from vidcap.storage import digest, publishing, write_json


@dataclass
class Findings:
    clips: dict[str, Annotation] = field(default_factory=dict)  # those still in use
    excluded: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)

    def exclude(self, clip: str, reason: str) -> None:
        del self.clips[clip]
        self.excluded[clip] = reason

    def report(self) -> dict[str, Any]:
        sizes = Counter(split for clip in self.clips.values() for split in clip.splits)
        return {
            "ok": not self.errors,
            "clips": len(self.clips),
            "captions": sum(len(clip.captions) for clip in self.clips.values()),
            "splits": {split: sizes[split] for split in SPLITS},
            "excluded": [{"id": clip, "reason": reason} for clip, reason in sorted(self.excluded.items())],
            "errors": self.errors,
            "notes": self.notes,
            "expectations": self.expectations,
        }


def validate(videos: Path | None, captions: Sequence[Path], recipe: Recipe, state: Path, out: Path) -> None:
    """Later stages depend on separate files, so that a changed caption reruns no extraction."""
    found = examine(videos, captions, recipe, state)
    if found.errors:
        raise VidcapError("\n".join(found.errors))
    report = found.report()
    sizes = ", ".join(f"{count:,} {split}" for split, count in report["splits"].items())
    say("\n".join([f"{report['clips']:,} clips ({sizes}) with {report['captions']:,} captions.", *found.notes]))
    if found.excluded:
        say(f"Set aside {len(found.excluded):,} clips:\n{_listed(found.excluded)}")
    clips = {
        name: {"split": min(clip.splits), "category": min(clip.categories, default=None), "captions": clip.captions}
        for name, clip in found.clips.items()
    }
    with publishing(out, "data set") as draft:
        write_json(draft / "report.json", report)
        write_json(draft / "captions.json", {"clips": clips, "excluded": len(found.excluded)})
        write_json(draft / "hashes.json", {clip: found.hashes[clip] for clip in clips})
        write_json(draft / "train.json", sorted({found.hashes[c] for c in clips if clips[c]["split"] == "train"}))
        write_json(draft / "paths.json", {clip: str(found.paths[clip]) for clip in clips if clip in found.paths})


def examine(videos: Path | None, captions: Sequence[Path], recipe: Recipe, state: Path) -> Findings:
    found = Findings()
    hashes, verdicts = Memo(state / HASHES), Memo(state / "verdicts.jsonl")
    try:
        _check_captions(found, captions, recipe.validate, hashes, verdicts)
        if found.errors:
            return found
        for name, settings in recipe.features.items():
            if isinstance(settings, Precomputed):
                _check_arrays(found, name, Path(settings.path), hashes, verdicts)
        if videos:
            _check_videos(found, videos, recipe.decoder, hashes, verdicts)
    except VidcapError as error:
        found.errors.append(str(error))
        return found
    _exclude_leaks(found)
    found.errors += shortfalls(found.report()["splits"], found.excluded, len(found.excluded), recipe.validate)
    return found


def shortfalls(sizes: Mapping[str, int], reasons: Mapping[str, str], excluded: int, checks: Checks) -> list[str]:
    """Why the clips that are left cannot be trained on, if they cannot."""
    total = sum(sizes.values()) + excluded
    errors = []
    if excluded > checks.max_excluded * total + 1e-9:
        share = -(-100 * excluded // total) / 100
        errors.append(
            f"{excluded:,} of {total:,} clips cannot be used, more than the {checks.max_excluded:.0%} allowed:\n"
            f"{_listed(reasons)}\n"
            f"Mend or remove them, or go on without them with --set validate.max_excluded={share}"
        )
    for split in ("train", "val"):
        if not sizes.get(split):
            errors.append(
                f"The {split} split is empty{' once bad clips are set aside' if excluded else ''}. Add clips, or mark "
                f"some as '{split}' in a split column; without that column, validate.val_share decides."
            )
    return errors


def _listed(reasons: Mapping[str, str], limit: int = 10) -> str:
    lines = [f"  {clip}: {reason}" for clip, reason in list(reasons.items())[:limit]]
    return "\n".join(lines + ["  ... (`vidcap validate` lists them all)"] * (len(reasons) > limit))


def _check_captions(found: Findings, paths: Sequence[Path], checks: Checks, hashes: Memo, verdicts: Memo) -> None:
    found.clips = clips = read_captions(paths)
    if not any(clip.splits for clip in clips.values()):
        found.notes.append("The captions name no splits, so each clip's id decides its split.")
        for name, clip in clips.items():
            clip.splits.add(seeded_split(name, checks.split_seed, checks.val_share, checks.test_share))
    if not any(clip.categories for clip in clips.values()):
        found.notes.append("The captions name no categories, so the models run without the category feature.")
    key = digest([code_fingerprint("validate"), [hashes.file_hash(path) for path in paths]])
    checked = verdicts.remember(key, lambda: check_tables(clips))
    found.expectations = checked["expectations"]
    found.errors += checked["errors"] or shortfalls(found.report()["splits"], {}, 0, checks)
    for clip_id, reason in checked["excluded"].items():
        found.exclude(clip_id, reason)


def _check_arrays(found: Findings, feature: str, path: Path, hashes: Memo, verdicts: Memo) -> None:
    def read_all() -> dict[str, Any]:
        arrays, described = PrecomputedArrays(path), dict[str, Any]()
        with bar(f"checking {feature}", len(arrays), "clip") as progress:
            for name in arrays:
                try:
                    described[name] = [(rows := arrays[name]).shape[1], checksum(rows)[:32]]
                except ClipError as error:
                    described[name] = str(error)
                progress.update()
        return described

    described = verdicts.remember(digest([code_fingerprint("validate"), content_hash(path, hashes)]), read_all)
    sizes = Counter(entry[0] for entry in described.values() if not isinstance(entry, str))
    index = NameIndex(described.items(), f"arrays in {path}")
    for clip in list(found.clips):
        try:
            if isinstance(entry := index.find(clip), str):
                raise ClipError(f"{feature}: {entry}")
            if entry[0] != (usual := sizes.most_common(1)[0][0]):
                raise ClipError(f"{feature}: its vectors have {entry[0]} numbers, and most have {usual}")
            found.hashes[clip] = digest([found.hashes.get(clip), entry[1]])
        except ClipError as error:
            found.exclude(clip, str(error))


def _check_videos(found: Findings, folder: Path, decoder: str, hashes: Memo, verdicts: Memo) -> None:
    named = ((path.relative_to(folder).as_posix(), path) for path in videos_under(folder))
    index = NameIndex(named, f"videos in {folder}")

    def identify(clip: str) -> str | None:
        try:
            found.paths[clip] = path = index.find(found.clips[clip].file or clip)
            limits.check_video_file(path)
            found.hashes[clip] = hashes.file_hash(path)
        except (ClipError, PermissionError) as error:
            return f"{found.paths[clip]}: {error}" if clip in found.paths else str(error)
        return None

    with ThreadPoolExecutor(cores()) as pool:
        for clip, reason in dict(zip(found.clips, pool.map(identify, found.clips), strict=True)).items():
            if reason:
                found.exclude(clip, reason)

    keys = {clip: f"{video.VERSION} {decoder} {found.hashes[clip]}" for clip in found.clips}
    unseen = list({key: clip for clip, key in keys.items() if verdicts.get(key) is None}.values())
    lost = {}
    with bar("decoding", len(unseen), "clip") as progress:
        tasks = [video.Clip(found.paths[clip], decoder) for clip in unseen]
        for at, outcome in with_retry(partial(results, video.check), tasks):
            if isinstance(outcome, WorkerLost):
                lost[keys[unseen[at]]] = str(outcome)
            else:
                verdicts.put(keys[unseen[at]], str(outcome) if isinstance(outcome, ClipError) else "")
            progress.update()
    for clip, key in keys.items():
        if reason := lost.get(key) or verdicts.get(key):
            found.exclude(clip, f"{found.paths[clip]}: {reason}")


def _exclude_leaks(found: Findings) -> None:
    held_out: dict[str, list[str]] = {}
    for name, clip in found.clips.items():
        if "train" not in clip.splits:
            held_out.setdefault(found.hashes[name], []).append(f"{name} ({min(clip.splits)})")
    for name, clip in list(found.clips.items()):
        if "train" in clip.splits and (twins := held_out.get(found.hashes[name])):
            found.exclude(name, f"a byte-identical duplicate of {some(twins)}, which must stay out of training")
