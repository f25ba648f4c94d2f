"""Check the captions and every clip, set aside what cannot be used, and record the content of the rest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from vidcap.data.captions import read_data_set
from vidcap.data.demo import demo_data
from vidcap.data.splits import complete_splits
from vidcap.data.videos_folder import NameIndex
from vidcap.errors import ClipError, VidcapError, printable, unless_failed
from vidcap.features.arrays import content_hash
from vidcap.features.extractor import Feature
from vidcap.features.table import checksum
from vidcap.memo import HASHES, Memo
from vidcap.progress import reporting, say
from vidcap.recipes.job import Job
from vidcap.software import code_hash
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.expectations import check_tables
from vidcap.stages.helpers.findings import Findings
from vidcap.stages.helpers.inheritance import INHERITANCE, Inheritance, label_of
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.parent import PARENT_EVALUATION, Parent
from vidcap.stages.helpers.sufficiency import list_reasons, shortfalls, weaknesses
from vidcap.stages.helpers.video_checks import check_videos, exclude_copies
from vidcap.storage import digest, publishing
from vidcap.tracking.evaluation import Evaluation


def run(layout: Layout, out: Path, job: Job, parent: Parent | None) -> None:
    """Later stages depend on separate files, so that a changed caption reruns no extraction."""
    found = examine(job, layout)
    if found.errors:
        raise VidcapError("\n".join(found.errors))
    faulty, inheritance = len(found.excluded), _inherit(found, parent, job, layout) if parent else None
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
    hashes = {clip: _content_hash(found, clip) for clip in clips}
    spans = {
        clip: outputs.Span(video=found.hashes[clip], start=source.start, end=source.end)
        for clip, source in sources.items()
        if source.end is not None
    }
    with publishing(out, "data set") as draft:
        outputs.REPORT.write(draft, report)
        outputs.CAPTIONS.write(draft, {"clips": clips, "excluded": faulty})
        INHERITANCE.write(draft, inheritance)
        outputs.HASHES.write(draft, hashes)
        outputs.TRAIN_HASHES.write(draft, sorted({hashes[clip] for clip in clips if clips[clip]["split"] == "train"}))
        outputs.COPIES.write(draft, found.copies)
        outputs.PATHS.write(draft, {clip: str(source.path) for clip, source in sources.items()})
        outputs.SPANS.write(draft, spans)
        for name in job.recipe.features:
            outputs.CONTENTS.write(draft, found.arrays.get(name) or digest(hashes), name)


def _content_hash(found: Findings, clip: str) -> str:
    return found.sources[clip].content_hash(found.hashes[clip]) if clip in found.sources else found.hashes[clip]


def _inherit(found: Findings, parent: Parent, job: Job, layout: Layout) -> Inheritance:
    """Set aside the held-out clips that the parent has learnt, and find the training clips that it has not."""
    theirs, new = Evaluation.of(PARENT_EVALUATION.read(layout)), []
    for name, clip in list(found.clips.items()):
        identity = {"hash": _content_hash(found, name), "label": label_of(name, clip.captions)}
        if "train" in clip.splits:
            if not theirs.trained.issuperset(identity.values()):
                new.append(name)
        elif theirs.trained_on(
            {**identity, "span": {"video": found.hashes[name]}, "copies": found.copies.get(name, ())}
        ):
            found.exclude(name, f"it is held out, but {parent.uri} was trained on it")
    if errors := shortfalls(found.report()["splits"], {}, 0, job.recipe.validate):
        cause = f"The held-out clips that {parent.uri} was trained on are set aside, and too few are left."
        raise VidcapError("\n".join([cause, *errors, "Keep the splits that it had, or leave out --start-from."]))
    found.notes.append(f"{len(new):,} training clips are new to {parent.uri}, or have other captions.")
    return Inheritance(
        model=parent.fingerprint,
        words=list(parent.words),
        trained=sorted(theirs.trained),
        arrays=theirs.arrays,
        sizes=parent.sizes,
        new=new,
    )


def examine(job: Job, layout: Layout) -> Findings:
    """Only what a clip passed is remembered. A failure may have been the machine's, so it is checked each time."""
    found, recipe = Findings(), job.recipe
    hashes, verdicts = Memo(layout.state / HASHES), Memo(layout.state / "verdicts.jsonl")
    videos, captions = Path(job.videos).absolute() if job.videos else None, [Path(path) for path in job.captions]
    if job.demo:
        videos, *captions = demo_data(layout.demo)
    try:
        _check_captions(found, captions, videos, job, verdicts)
        if found.errors:
            return found
        for name, settings in recipe.features.items():
            if not settings.NEEDS_VIDEO:
                _check_arrays(found, name, settings, hashes, verdicts)
        if videos:
            check_videos(found, videos, recipe.decoder, hashes, verdicts)
        exclude_copies(found, verdicts)
    except VidcapError as error:
        found.errors.append(str(error))
        return found
    sizes = found.report()["splits"]
    found.errors += shortfalls(sizes, found.excluded, len(found.excluded), recipe.validate)
    if not found.errors:
        train = (caption for clip in found.clips.values() if "train" in clip.splits for caption in clip.captions)
        fluent = any(recipe.generators[name].KNOWS_LANGUAGE for name in recipe.members)
        found.notes += weaknesses(sizes["val"], train, None if fluent else recipe.words)
    return found


def _check_captions(found: Findings, paths: Sequence[Path], videos: Path | None, job: Job, verdicts: Memo) -> None:
    data, checks = read_data_set(paths, job.reading), job.recipe.validate
    found.clips = clips = data.clips
    found.read = data.read
    found.notes += complete_splits(data, checks, job.reading.pool, videos) + data.notes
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
