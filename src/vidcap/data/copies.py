"""Find copies of a video by their pictures, after it was re-encoded, resized or given another frame rate.

Small signatures name a few suspects for each clip, and a comparison of their frames decides. Times are shares of a
clip's duration, so a copy that was trimmed is not found.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from vidcap.data.colour import BT601_TO_BT709
from vidcap.data.video import Clip, Fit, check, timed_frames
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError, TransientError, stop_if_transient
from vidcap.memo import Memo
from vidcap.progress import reporting
from vidcap.software import code_hash
from vidcap.storage import digest

_SAMPLES, _SPANS, _SIDE = 32, 4, 6  # a signature is the mean thumbnail of each span of time
_DIMENSIONS = 16  # of the search tree
_SUSPECTS = 4  # for each clip
# How far apart two copies' signatures may be, as a root mean square in levels of 255, and for each level of motion.
_SIGNATURE_NOISE, _NOISE_PER_MOTION = 6.0, 0.6

_PROBES = 12  # frames that are compared; all but one must match
_FINE_SIDE, _COARSE_SIDE = 64, 16  # the first shows small objects, and the second averages a codec's noise away
# The most that copies differ by, in levels of 255. Re-encoding at x264's CRF 35 stays within these.
_MAX_FINE_LUMA, _MAX_COARSE_LUMA, _MAX_COARSE_COLOUR = 70, 15, 36
_FLAT_NOISE, _NOISE_PER_DETAIL = 1.8, 0.135  # of coarse luma, as a root mean square: a codec errs more on detail
_TIME_SLACK = 3  # in frames of the lower rate, by which a change of rate may shift the clip's ends
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Scaling between SD and HD often keeps the samples, and so changes the colours that they stand for.
_COLOUR_SHIFTS = (np.eye(3, dtype=np.float32), BT601_TO_BT709, np.linalg.inv(BT601_TO_BT709))


@dataclass(frozen=True)
class Signature:
    frames: int
    motion: float  # the root mean square change between thumbnails
    pixels: str  # base64, so that a signature can be stored as JSON
    seconds: float = 0.0


@dataclass(frozen=True)
class Video:
    path: Path
    hash: str
    signature: Signature


def find_copies(clips: Mapping[str, Video], originals: Mapping[str, Video], verdicts: Memo) -> dict[str, list[str]]:
    """For each clip that is a copy, the names of its originals."""
    ours, theirs, code = list(clips), list(originals), code_hash(__name__)
    found = suspects([each.signature for each in clips.values()], [each.signature for each in originals.values()])
    pairs = {(ours[a], theirs[b]): (clips[ours[a]], originals[theirs[b]]) for a, b in found}
    keys = {names: digest([code, a.hash, b.hash]) for names, (a, b) in pairs.items()}
    unseen = [names for names in pairs if verdicts.get(keys[names]) is None]
    with reporting("comparing similar clips", len(unseen), "pair") as progress:
        for at, outcome in with_retry(partial(results, are_copies), [pairs[names] for names in unseen]):
            if isinstance(outcome, ClipError):  # both have decoded before, so this is no fault of theirs
                stop_if_transient([(" or ".join(unseen[at]), TransientError(outcome))])
            verdicts.put(keys[unseen[at]], outcome)
            progress.update()
    copies = defaultdict(list)
    for name, original in (names for names in pairs if verdicts.get(keys[names])):
        copies[name].append(original)
    return copies


def signature_of(clip: Clip) -> Signature:
    """This decodes every frame, and raises ClipError with the reason why the clip cannot be used."""
    survey = check(clip, _SAMPLES, _SIDE)
    thumbnails = survey.thumbnails.astype(np.float32)
    means = thumbnails.reshape(_SPANS, _SAMPLES // _SPANS, -1).mean(axis=1).round().astype(np.uint8)
    motion = float(np.sqrt(np.mean(np.diff(thumbnails, axis=0) ** 2)))
    return Signature(survey.frames, round(motion, 2), base64.b64encode(means.data).decode(), survey.seconds)


def suspects(clips: Sequence[Signature], originals: Sequence[Signature]) -> Iterator[tuple[int, int]]:
    """The indices of each clip and of the few originals that it may be a copy of."""
    from scipy.spatial import KDTree

    ours, theirs = (
        np.stack([np.frombuffer(base64.b64decode(each.pixels), np.uint8) for each in group]).astype(np.float32)
        for group in (clips, originals)
    )
    sample = theirs[:: -(-len(theirs) // 2000)]
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False).Vh[:_DIMENSIONS].T
    ranks = range(1, min(_SUSPECTS, len(theirs)) + 1)
    # An approximate search stays fast, and it finds a copy, which is much nearer than the other originals are.
    _, nearest = KDTree(theirs @ axes).query(ours @ axes, list(ranks), eps=2)
    for clip, found in enumerate(nearest):
        for original, distance in zip(found, np.sqrt(np.mean((theirs[found] - ours[clip]) ** 2, axis=1)), strict=True):
            motion = max(clips[clip].motion, originals[original].motion)
            if distance <= _SIGNATURE_NOISE + _NOISE_PER_MOTION * motion:
                yield clip, int(original)


def are_copies(pair: tuple[Video, Video]) -> bool:
    """Whether the frames of the video that has fewer are among those of the other."""
    sparse, dense = (Clip(each.path) for each in sorted(pair, key=lambda each: each.signature.frames))
    count = min(each.signature.frames for each in pair)
    fit, chosen = Fit(stretch=(_FINE_SIDE, _FINE_SIDE)), np.linspace(0, count - 1, _PROBES).round().astype(int)
    taken = {at: (time, pixels()) for at, (time, pixels) in enumerate(timed_frames(sparse, fit)) if at in chosen}
    times, probes = (np.array(values) for values in zip(*(taken[at] for at in chosen if at in taken), strict=True))
    shifted = np.stack([(probes @ shift.T).clip(0, 255) for shift in _COLOUR_SHIFTS])
    matched = np.zeros(shifted.shape[:2], bool)
    for time, pixels in timed_frames(dense, fit):
        if (~matched[:, times < time - _TIME_SLACK / count]).sum(axis=1).min() > 1:
            return False
        if (near := abs(times - time) <= _TIME_SLACK / count).any():
            matched[:, near] |= _match(shifted[:, near], pixels())
    return bool(matched.sum(axis=1).max() >= len(times) - 1)


def _match(probes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Which of the (..., side, side, 3) probes differ from the frame by no more than a codec's noise."""
    fine, area = probes - frame, (-2, -1)
    coarse, luma = _coarse(fine), _coarse(probes) @ _LUMA
    detail = sum(abs(np.diff(luma, axis=axis)).mean(axis=area) for axis in area) / 2
    return np.asarray(
        (abs(fine @ _LUMA).max(axis=area) <= _MAX_FINE_LUMA)
        & (abs(coarse @ _LUMA).max(axis=area) <= _MAX_COARSE_LUMA)
        & (abs(coarse).max(axis=(-3, *area)) <= _MAX_COARSE_COLOUR)
        & (np.sqrt(((coarse @ _LUMA) ** 2).mean(axis=area)) <= _FLAT_NOISE + _NOISE_PER_DETAIL * detail)
    )


def _coarse(pictures: np.ndarray) -> np.ndarray:
    step = _FINE_SIDE // _COARSE_SIDE
    rows = np.sum([pictures[..., offset::step, :, :] for offset in range(step)], axis=0)
    return np.asarray(np.sum([rows[..., offset::step, :] for offset in range(step)], axis=0) / step**2)
