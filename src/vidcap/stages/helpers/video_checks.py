"""Find and decode the clips' videos, and keep copies of the held-out ones out of training."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from vidcap.data import limits
from vidcap.data.annotations.spans import IGNORE_TIMES
from vidcap.data.copies import Signature, Video, find_copies, signature_of
from vidcap.data.locating import locate_clips
from vidcap.data.video import Clip
from vidcap.data.videos_folder import list_folder
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError, TransientError, some
from vidcap.hardware import cores
from vidcap.memo import Memo
from vidcap.progress import reporting
from vidcap.software import code_hash
from vidcap.stages.helpers.findings import Findings
from vidcap.storage import digest

_OVERRUN_SECONDS = 0.5  # people round their times, so a span may end this long after its video


def check_videos(found: Findings, folder: Path, decoder: str, hashes: Memo, verdicts: Memo) -> None:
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
    sources = locate_clips(found.clips | found.set_aside, folder, listing.videos)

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


def exclude_copies(found: Findings, verdicts: Memo) -> None:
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
