"""Check the captions and every clip, set aside what cannot be used, and record the content of the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from vidcap.data import limits
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.spans import IGNORE_TIMES
from vidcap.data.captions import SPLITS, Annotation, read_data_set
from vidcap.data.copies import Signature, Video, find_copies, signature_of
from vidcap.data.demo import demo_data
from vidcap.data.locating import locate_clips
from vidcap.data.splits import complete_splits
from vidcap.data.video import Clip
from vidcap.data.videos_folder import NameIndex, list_folder
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError, TransientError, VidcapError, printable, some, unless_failed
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

_PREVIEWED = 5  # clips
_OVERRUN_SECONDS = 0.5  # people round their times, so a span may end this long after its video


@dataclass
class Findings:
    clips: dict[str, Annotation] = field(default_factory=dict)  # those still in use
    set_aside: dict[str, Annotation] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)  # the reasons
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    sources: dict[str, Clip] = field(default_factory=dict)  # each clip's file, or its span of one
    hashes: dict[str, str] = field(default_factory=dict)  # of each clip's whole file, or else of its arrays
    arrays: dict[str, str] = field(default_factory=dict)  # by precomputed feature, a fingerprint of its file
    videos: dict[str, Video] = field(default_factory=dict)
    copies: dict[str, list[str]] = field(default_factory=dict)  # by held-out clip, the hashes of its copies in train

    def exclude(self, clip: str, reason: str) -> None:
        self.set_aside[clip] = self.clips.pop(clip)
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
            "read": self.read,
            "preview": [_example(name, clip) for name, clip in islice(self.clips.items(), _PREVIEWED)],
        }


def _example(name: str, clip: Annotation) -> outputs.Example:
    start, end = clip.span or (None, None)
    split, category = min(clip.splits, default=None), min(clip.categories, default=None)
    return outputs.Example(
        id=name, video=clip.video, start=start, end=end, split=split, category=category, captions=clip.captions
    )


def run(layout: Layout, out: Path, job: Job) -> None:
    """Later stages depend on separate files, so that a changed caption reruns no extraction."""
    found = examine(job, layout)
    if found.errors:
        raise VidcapError("\n".join(found.errors))
    report = found.report()
    sizes = ", ".join(f"{count:,} {split}" for split, count in report["splits"].items())
    for line in (
        *found.read,
        f"{report['clips']:,} clips ({sizes}) with {report['captions']:,} captions.",
        *found.notes,
    ):
        say(printable(line))
    if found.excluded:
        say(f"Set aside {len(found.excluded):,} clips:\n{list_reasons(found.excluded)}")
    clips = {
        name: outputs.AnnotatedClip(
            split=min(clip.splits), category=min(clip.categories, default=None), captions=clip.captions
        )
        for name, clip in found.clips.items()
    }
    sources = {clip: found.sources[clip] for clip in clips if clip in found.sources}
    hashes = {clip: found.hashes[clip] for clip in clips}
    hashes |= {clip: source.content_hash(hashes[clip]) for clip, source in sources.items()}
    spans = {
        clip: outputs.Span(video=found.hashes[clip], start=source.start, end=source.end)
        for clip, source in sources.items()
        if source.end is not None
    }
    with publishing(out, "data set") as draft:
        outputs.REPORT.write(draft, report)
        outputs.CAPTIONS.write(draft, {"clips": clips, "excluded": len(found.excluded)})
        outputs.HASHES.write(draft, hashes)
        outputs.TRAIN_HASHES.write(draft, sorted({hashes[clip] for clip in clips if clips[clip]["split"] == "train"}))
        outputs.COPIES.write(draft, found.copies)
        outputs.PATHS.write(draft, {clip: str(source.path) for clip, source in sources.items()})
        outputs.SPANS.write(draft, spans)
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
        _check_captions(found, captions, job.reading, recipe.validate, verdicts)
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


def _check_captions(found: Findings, paths: Sequence[Path], reading: Reading, checks: Checks, verdicts: Memo) -> None:
    data = read_data_set(paths, reading)
    found.clips = clips = data.clips
    found.read = data.read
    found.notes += complete_splits(data, checks, reading.pool) + data.notes
    if not any(clip.categories for clip in clips.values()):
        found.notes.append("The captions name no categories, so the models run without the category feature.")
    content = {
        name: [clip.video, clip.span, sorted(clip.splits), sorted(clip.categories), clip.captions]
        for name, clip in clips.items()
    }
    key = digest([code_hash("vidcap.stages.helpers.expectations"), content])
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
    """Each file is decoded once and whole, so its verdict holds for any spans of it, and for those added later."""
    _identify_videos(found, folder, hashes)
    code = code_hash("vidcap.data.copies")
    keys = {clip: digest([code, decoder, found.hashes[clip]]) for clip in found.clips}
    unseen = list({key: clip for clip, key in keys.items() if verdicts.get(key) is None}.values())
    failed = {}
    with reporting("decoding", len(unseen), "video") as progress:
        tasks = [Clip(found.sources[clip].path, decoder) for clip in unseen]
        for at, outcome in with_retry(partial(results, signature_of), tasks):
            if isinstance(outcome, ClipError):
                failed[keys[unseen[at]]] = outcome
            elif hashes.file_hash(tasks[at].path) != found.hashes[unseen[at]]:
                failed[keys[unseen[at]]] = TransientError("it changed while it was being read")
            else:
                verdicts.put(keys[unseen[at]], asdict(outcome))
            progress.update()
    overruns = 0
    for clip, key in keys.items():
        source = found.sources[clip]
        if key in failed:
            found.exclude(clip, f"{source.path}: {failed[key]}")
            continue
        signature = Signature(**verdicts.get(key))
        if source.end is None or (
            source.start < signature.seconds and source.end <= signature.seconds + _OVERRUN_SECONDS
        ):
            found.videos[clip] = Video(source.path, found.hashes[clip], signature)
        else:
            overruns += 1
            found.exclude(clip, f"{source}: past the end of the video, which lasts {signature.seconds:.2f} s")
    if 2 * overruns > len(keys):
        found.notes.append(f"Most spans are past the ends of their videos. Times are read as seconds. {IGNORE_TIMES}")


def _identify_videos(found: Findings, folder: Path, hashes: Memo) -> None:
    listing = list_folder(folder)
    if listing.unreadable:
        found.notes.append(f"These folders cannot be read: {some(map(str, listing.unreadable))}.")
    index = NameIndex(((path.relative_to(folder).as_posix(), path) for path in listing.videos), f"videos in {folder}")
    sources = locate_clips(found.clips | found.set_aside, index)

    def identify(path: Path) -> str | Exception:
        try:
            limits.check_video_file(path)
            return hashes.file_hash(path)
        except (ClipError, PermissionError, FileNotFoundError) as error:
            return error

    paths = list(dict.fromkeys(source.path for clip in found.clips if isinstance(source := sources[clip], Clip)))
    with ThreadPoolExecutor(cores()) as pool:
        contents = dict(zip(paths, pool.map(identify, paths), strict=True))
    for clip in list(found.clips):
        if isinstance(source := sources[clip], ClipError):
            found.exclude(clip, str(source))
        elif isinstance(content := contents[source.path], str):
            found.sources[clip], found.hashes[clip] = source, content
        else:
            found.exclude(clip, f"{source.path}: {content}")


def _exclude_copies(found: Findings, verdicts: Memo) -> None:
    """Set aside each training clip whose file has the bytes or the pictures of a validation or test clip's."""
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
        clips_of = defaultdict(list)  # by file
        for name in (*train, *held_out):
            clips_of[str(found.videos[name].path)].append(name)
        ours, theirs = (
            {str(found.videos[name].path): found.videos[name] for name in each} for each in (train, held_out)
        )
        for file, files in find_copies(ours, theirs, verdicts).items():
            originals = [name for each in files for name in clips_of[each]]
            for name in clips_of[file]:
                exclude(name, originals, "by its pictures, a duplicate")
            for original in originals:
                found.copies.setdefault(original, []).append(ours[file].hash)
