"""From videos to rows, a batch at a time: one row for each video, span or shot."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

from vidcap.archive.rows import Row
from vidcap.archive.sources import Source, Video
from vidcap.data.video import Clip, duration, spans
from vidcap.data.workers import results, streams
from vidcap.errors import ClipError, VidcapError
from vidcap.settings.schema import Range

if TYPE_CHECKING:
    from vidcap.captioner import Captioner
    from vidcap.ensemble.ensemble import Choice

T = TypeVar("T")

_DOWNLOADED_BYTES = 2 * 2**30  # a round of videos ends with the one that passes this
_SAMPLED_BYTES = 512 * 2**20  # and so does a batch of shots, by their frames


@dataclass(frozen=True, kw_only=True)
class Options:
    category: str | None = None
    every: Annotated[float, Range(0.1)] | None = None
    shots: bool = False
    explain: bool = False

    def __post_init__(self) -> None:
        if self.every and self.shots:
            raise VidcapError("Give --every or --shots, not both.")

    @property
    def timed(self) -> bool:
        return bool(self.every or self.shots)


class Task(NamedTuple):
    video: Video
    done: Set[int] = frozenset()  # the numbers of the rows that it has already


class Part(NamedTuple):
    """A whole video, a span or a shot."""

    video: Video
    number: int
    last: bool
    clip: Clip | ClipError
    times: tuple[float, float] | None = None


class Captioned(NamedTuple):
    part: Part
    row: Row
    ends_batch: bool


def caption_videos(
    captioner: "Captioner", source: Source, tasks: Iterable[Task], options: Options
) -> Iterator[Captioned]:
    """The rows of each video in turn. A video that cannot be read gives a row with the error."""
    size = captioner.batch_size
    for round_ in _groups(tasks, size, lambda task: task.video.size / _DOWNLOADED_BYTES):
        with source.opened([task.video for task in round_]) as files:
            parts = _parts(captioner, round_, files, options)
            # Shots bring their frames along. Spans do not, so a video's go together, and it is decoded once for all.
            groups = _groups(parts, size, _share_of_memory) if options.shots and captioner.samplings else [list(parts)]
            for group in groups:
                for at, (part, outcome) in enumerate(
                    zip(group, _outcomes(captioner, source, group, options), strict=True), 1
                ):
                    yield Captioned(part, _row(part, outcome, captioner, options), not at % size or at == len(group))


def _groups(items: Iterable[T], size: int, share: Callable[[T], float]) -> Iterator[list[T]]:
    """Lists of `size` items, or fewer once their shares add up to 1."""
    group, total = list[T](), 0.0
    for item in items:
        group.append(item)
        if len(group) == size or (total := total + share(item)) >= 1:
            yield group
            group, total = [], 0.0
    if group:
        yield group


def _share_of_memory(part: Part) -> float:
    sampled = part.clip.sampled.values() if isinstance(part.clip, Clip) else ()
    return sum(frame.nbytes for frames in sampled for frame in frames) / _SAMPLED_BYTES


def _parts(
    captioner: "Captioner", tasks: Sequence[Task], files: Sequence[Path | ClipError], options: Options
) -> Iterator[Part]:
    divided = _divided(captioner, [file for file in files if isinstance(file, Path)], options)
    for (video, done), file in zip(tasks, files, strict=True):
        reached = 0
        try:
            if isinstance(file, ClipError):
                raise file
            for clip, times, last in next(divided):
                if reached not in done:
                    yield Part(video, reached, last, clip, times)
                reached += 1
        except ClipError as error:
            yield Part(video, next(number for number in count(reached) if number not in done), False, error)


_Division = Iterable[tuple[Clip, tuple[float, float] | None, bool]]  # clips, with their times and which is the last


def _divided(captioner: "Captioner", files: list[Path], options: Options) -> Iterator[_Division]:
    """Reading a video's division raises ClipError if the video cannot be read."""
    if options.shots:
        from vidcap.data.shots import shots

        for stream in streams(partial(shots, captioner.samplings), files, tasks_ahead=1, items_ahead=4):
            yield ((clip, (clip.start, clip.end), last) for clip, last in stream)
    elif options.every:
        for file, seconds in zip(files, results(duration, map(Clip, files)), strict=True):
            yield _spans(file, seconds, options.every)
    else:
        yield from ([(Clip(file), None, True)] for file in files)


def _spans(file: Path, seconds: float | ClipError, length: float) -> _Division:
    if isinstance(seconds, ClipError):
        raise seconds
    for clip in spans(file, seconds, length):
        yield clip, (round(clip.start, 3), round(clip.end or seconds, 3)), clip.end is None


def _outcomes(
    captioner: "Captioner", source: Source, parts: list[Part], options: Options
) -> Iterator["Choice | ClipError"]:
    clips, arrays, errors = [], [], {}
    for at, part in enumerate(parts):
        try:
            if isinstance(part.clip, ClipError):
                raise part.clip
            arrays.append(source.arrays(part.video))
            clips.append(part.clip)
        except ClipError as error:
            errors[at] = error
    features = {name: [each[name] for each in arrays] for name in (arrays[0] if arrays else ())}
    choices = captioner.explain(clips, options.category, features)
    yield from (errors[at] if at in errors else next(choices) for at in range(len(parts)))


def _row(part: Part, outcome: "Choice | ClipError", captioner: "Captioner", options: Options) -> Row:
    row: Row = {"video": part.video.name} | dict(zip(("start", "end"), part.times or (), strict=False))
    if isinstance(outcome, ClipError):
        return row | {"error": str(outcome), "version": captioner.version}
    explained = {"candidates": [asdict(candidate) for candidate in outcome.candidates]} if options.explain else {}
    return row | {
        "caption": outcome.caption,
        **explained,
        "confidence": outcome.confidence,
        "version": captioner.version,
    }
