"""Check the captions and every clip, set aside what cannot be used, and record the content of the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vidcap.data import limits, video
from vidcap.data.captions import SPLITS, Annotation, read_captions, seeded_split
from vidcap.data.copies import Signature, Video, find_copies, signature_of
from vidcap.data.demo import demo_data
from vidcap.data.videos_folder import NameIndex, list_folder
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError, TransientError, VidcapError, some, unless_failed
from vidcap.features.arrays import content_hash
from vidcap.features.extractor import Feature
from vidcap.features.table import checksum
from vidcap.hardware import cores
from vidcap.memo import HASHES, Memo
from vidcap.progress import reporting, say
from vidcap.recipes.job import Job
from vidcap.settings.sections import Checks
from vidcap.software import code_hash
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.expectations import check_tables
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.sufficiency import list_reasons, shortfalls, weaknesses
from vidcap.storage import digest, publishing


@dataclass
class Findings:
    clips: dict[str, Annotation] = field(default_factory=dict)  # those still in use
    excluded: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, str] = field(default_factory=dict)  # by precomputed feature, a fingerprint of its file
    videos: dict[str, Video] = field(default_factory=dict)
    copies: dict[str, list[str]] = field(default_factory=dict)  # by held-out clip, the hashes of its copies in train

    def exclude(self, clip: str, reason: str) -> None:
        del self.clips[clip]
        self.excluded[clip] = reason

    def report(self) -> outputs.ValidationReport:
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


def run(layout: Layout, out: Path, job: Job) -> None:
    """Later stages depend on separate files, so that a changed caption reruns no extraction."""
    found = examine(job, layout)
    if found.errors:
        raise VidcapError("\n".join(found.errors))
    report = found.report()
    sizes = ", ".join(f"{count:,} {split}" for split, count in report["splits"].items())
    say("\n".join([f"{report['clips']:,} clips ({sizes}) with {report['captions']:,} captions.", *found.notes]))
    if found.excluded:
        say(f"Set aside {len(found.excluded):,} clips:\n{list_reasons(found.excluded)}")
    clips = {
        name: outputs.AnnotatedClip(
            split=min(clip.splits), category=min(clip.categories, default=None), captions=clip.captions
        )
        for name, clip in found.clips.items()
    }
    hashes = {clip: found.hashes[clip] for clip in clips}
    with publishing(out, "data set") as draft:
        outputs.REPORT.write(draft, report)
        outputs.CAPTIONS.write(draft, {"clips": clips, "excluded": len(found.excluded)})
        outputs.HASHES.write(draft, hashes)
        outputs.TRAIN_HASHES.write(draft, sorted({hashes[clip] for clip in clips if clips[clip]["split"] == "train"}))
        outputs.COPIES.write(draft, found.copies)
        outputs.PATHS.write(draft, {clip: str(found.paths[clip]) for clip in clips if clip in found.paths})
        for name in job.recipe.features:
            outputs.CONTENTS.write(draft, found.arrays.get(name) or digest(hashes), name)


def examine(job: Job, layout: Layout) -> Findings:
    """Only what a clip passed is remembered. A failure may have been the machine's, so it is checked each time."""
    found, recipe = Findings(), job.recipe
    hashes, verdicts = Memo(layout.state / HASHES), Memo(layout.state / "verdicts.jsonl")
    videos, captions = Path(job.videos) if job.videos else None, [Path(path) for path in job.captions]
    if job.demo:
        videos, *captions = demo_data(layout.demo)
    try:
        _check_captions(found, captions, recipe.validate, hashes, verdicts)
        if found.errors:
            return found
        for name, settings in recipe.features.items():
            if not settings.NEEDS_VIDEO:
                _check_arrays(found, name, settings, hashes, verdicts)
        if videos:
            _check_videos(found, videos, recipe.decoder, hashes, verdicts)
        _exclude_copies(found, verdicts)
    except VidcapError as error:
        found.errors.append(str(error))
        return found
    sizes = found.report()["splits"]
    found.errors += shortfalls(sizes, found.excluded, len(found.excluded), recipe.validate)
    if not found.errors:
        train = (caption for clip in found.clips.values() if "train" in clip.splits for caption in clip.captions)
        found.notes += weaknesses(sizes["val"], train, recipe.words)
    return found


def _check_captions(found: Findings, paths: Sequence[Path], checks: Checks, hashes: Memo, verdicts: Memo) -> None:
    found.clips = clips = read_captions(paths)
    if not any(clip.splits for clip in clips.values()):
        found.notes.append("The captions name no splits, so each clip's id decides its split.")
        for name, clip in clips.items():
            clip.splits.add(seeded_split(name, checks.split_seed, checks.val_share, checks.test_share))
    if not any(clip.categories for clip in clips.values()):
        found.notes.append("The captions name no categories, so the models run without the category feature.")
    key = digest([code_hash("vidcap.stages.helpers.expectations"), [hashes.file_hash(path) for path in paths]])
    checked = verdicts.remember(key, lambda: check_tables(clips))
    found.expectations = checked["expectations"]
    found.errors += checked["errors"] or shortfalls(found.report()["splits"], {}, 0, checks)
    for clip_id, reason in checked["excluded"].items():
        found.exclude(clip_id, reason)


def _check_arrays(found: Findings, feature: str, settings: Feature, hashes: Memo, verdicts: Memo) -> None:
    arrays, path = settings.arrays(), Path(next(iter(settings.sources().values())))
    found.arrays[feature] = key = digest([code_hash(type(settings).__module__), content_hash(path, hashes)])
    described, failed = dict(verdicts.get(key) or {}), {}
    unseen = [name for name in arrays if name not in described]
    with reporting(f"checking {feature}", len(unseen), "clip") as progress:
        for name in unseen:
            try:
                described[name] = [(rows := arrays[name]).shape[1], checksum(rows)[:32]]
            except ClipError as error:
                failed[name] = error
            progress.update()
    if len(failed) < len(unseen):
        verdicts.put(key, described)

    sizes = Counter(size for size, _ in described.values())
    names = NameIndex(((name, name) for name in arrays), f"arrays in {path}").match([*found.clips, *found.excluded])
    for clip in list(found.clips):
        try:
            if (name := unless_failed(names[clip])) in failed:
                raise ClipError(f"{feature}: {failed[name]}")
            size, content = described[name]
            if size != (usual := sizes.most_common(1)[0][0]):
                raise ClipError(f"{feature}: its vectors have {size} numbers, and most have {usual}")
            found.hashes[clip] = digest([found.hashes.get(clip), content])
        except ClipError as error:
            found.exclude(clip, str(error))


def _check_videos(found: Findings, folder: Path, decoder: str, hashes: Memo, verdicts: Memo) -> None:
    _identify_videos(found, folder, hashes)
    code = code_hash("vidcap.data.copies")
    keys = {clip: digest([code, decoder, found.hashes[clip]]) for clip in found.clips}
    unseen = list({key: clip for clip, key in keys.items() if verdicts.get(key) is None}.values())
    failed = {}
    with reporting("decoding", len(unseen), "clip") as progress:
        tasks = [video.Clip(found.paths[clip], decoder) for clip in unseen]
        for at, outcome in with_retry(partial(results, signature_of), tasks):
            if isinstance(outcome, ClipError):
                failed[keys[unseen[at]]] = outcome
            elif hashes.file_hash(tasks[at].path) != found.hashes[unseen[at]]:
                failed[keys[unseen[at]]] = TransientError("it changed while it was being read")
            else:
                verdicts.put(keys[unseen[at]], asdict(outcome))
            progress.update()
    for clip, key in keys.items():
        if key in failed:
            found.exclude(clip, f"{found.paths[clip]}: {failed[key]}")
        else:
            found.videos[clip] = Video(found.paths[clip], found.hashes[clip], Signature(**verdicts.get(key)))


def _identify_videos(found: Findings, folder: Path, hashes: Memo) -> None:
    listing = list_folder(folder)
    if listing.unreadable:
        found.notes.append(f"These folders cannot be read: {some(map(str, listing.unreadable))}.")
    index = NameIndex(((path.relative_to(folder).as_posix(), path) for path in listing.videos), f"videos in {folder}")
    paths = index.match([*(clip.file or name for name, clip in found.clips.items()), *found.excluded])

    def identify(clip: str) -> str | None:
        try:
            found.paths[clip] = path = unless_failed(paths[found.clips[clip].file or clip])
            limits.check_video_file(path)
            found.hashes[clip] = hashes.file_hash(path)
        except (ClipError, PermissionError, FileNotFoundError) as error:
            return f"{found.paths[clip]}: {error}" if clip in found.paths else str(error)
        return None

    with ThreadPoolExecutor(cores()) as pool:
        for clip, reason in dict(zip(found.clips, pool.map(identify, found.clips), strict=True)).items():
            if reason:
                found.exclude(clip, reason)


def _exclude_copies(found: Findings, verdicts: Memo) -> None:
    """Set aside each training clip that has the bytes or the pictures of a validation or test clip."""
    held_out = [name for name, clip in found.clips.items() if "train" not in clip.splits]
    by_hash = defaultdict(list)
    for name in held_out:
        by_hash[found.hashes[name]].append(name)

    def exclude(name: str, originals: list[str], how: str) -> None:
        listed = some(f"{original} ({min(found.clips[original].splits)})" for original in originals)
        found.exclude(name, f"{how} of {listed}, which must stay out of training")

    for name, clip in list(found.clips.items()):
        if "train" in clip.splits and (twins := by_hash.get(found.hashes[name])):
            exclude(name, twins, "a byte-identical duplicate")
    train = [name for name, clip in found.clips.items() if "train" in clip.splits]
    if found.videos and train and held_out:
        candidates = [{name: found.videos[name] for name in names} for names in (train, held_out)]
        for name, originals in find_copies(candidates[0], candidates[1], verdicts).items():
            exclude(name, originals, "by its pictures, a duplicate")
            for original in originals:
                found.copies.setdefault(original, []).append(found.hashes[name])
