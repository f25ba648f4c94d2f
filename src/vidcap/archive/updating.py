"""Caption whatever a ledger lacks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from vidcap.archive.captioning import Captioned, Task, caption_videos
from vidcap.archive.ledger import Ledger
from vidcap.archive.scratch import DiskIndex
from vidcap.archive.sources import Video
from vidcap.errors import ClipError, printable
from vidcap.progress import Progress, reporting, say

if TYPE_CHECKING:
    from vidcap.captioner import Captioner


@dataclass
class Tally:
    """Counts of videos."""

    captioned: int = 0
    unchanged: int = 0
    failed: int = 0

    def __str__(self) -> str:
        videos = "video" if self.captioned == 1 else "videos"
        return f"{self.captioned:,} {videos} captioned, {self.unchanged:,} done before, {self.failed:,} failed."


def report_error(video: Video, error: object) -> None:
    say(printable(f"Error: {video.name}: {error}"))


def watched(rows: Iterable[Captioned], progress: Progress, tally: Tally) -> Iterator[Captioned]:
    """Pass the rows on, while counting their videos and reporting their errors."""
    for video, its_rows in groupby(rows, lambda each: each.part.video):
        errors = set()
        for each in its_rows:
            if (error := each.row.get("error")) and error not in errors:
                errors.add(error)
                report_error(video, error)
            progress.note = f"at {each.part.times[1]:,.0f} s of a video" if each.part.times else ""
            yield each
        tally.failed, tally.captioned = tally.failed + bool(errors), tally.captioned + (not errors)
        progress.update()


def update(
    ledger: Ledger,
    captioner: "Captioner",
    videos: Iterable[Video],
    after_batch: Callable[[], object] = lambda: None,
    after_video: Callable[[Video], object] | None = None,
) -> Tally:
    """`after_video` is called for each video that has all of its rows, new or not, and may raise ClipError."""
    tally, tasks = Tally(), DiskIndex[Task]()

    def finished(video: Video) -> None:
        try:
            if after_video:
                after_video(video)
        except ClipError as error:
            tally.failed += 1
            report_error(video, error)

    with reporting("comparing with the table", sum(1 for _ in videos), "video") as progress:
        for video in videos:
            progress.update()
            if task := ledger.examine(video):
                tasks.add("", task)
                continue
            if ledger.standing(video).outdated:
                say(printable(f"{video.name} or the options have changed, but its rows were edited, so they stay."))
            tally.unchanged += 1
            finished(video)

    with reporting("captioning", len(tasks), "video") as progress:
        rows = watched(caption_videos(captioner, ledger.source, tasks, ledger.options), progress, tally)
        for video, its_rows in groupby(rows, lambda each: each.part.video):
            for each in its_rows:
                ledger.record(each)
                if each.ends_batch:
                    after_batch()
            finished(video)
    return tally
