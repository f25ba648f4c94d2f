"""One self-contained page on which a person corrects captions, and saves them as a file of training captions."""

import base64
import hashlib
from collections.abc import Iterator
from functools import partial
from heapq import nsmallest
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from vidcap.archive.reading import read_rows
from vidcap.archive.rows import COLUMNS, Row, encodable, is_edited
from vidcap.data.clip_tasks import clip_results, decoding_order
from vidcap.data.strips import frame_strip
from vidcap.data.video import Clip
from vidcap.data.videos_folder import NameIndex, expand
from vidcap.errors import ClipError, VidcapError, printable
from vidcap.progress import reporting
from vidcap.storage import digest

_FRAME_SIDE = 144  # pixels


def write_page(page: Path, table: Path, form: str, videos: Path | None, limit: int, skip: int) -> tuple[int, int]:
    """Returns the number of captions on the page, and the number in the table."""
    total = 0

    def captions() -> Iterator[Row]:
        nonlocal total
        for row in (row for row in read_rows(table, form) if "caption" in row):
            total += 1
            yield row

    rows = nsmallest(skip + limit, captions(), key=lambda row: row["confidence"] or 0)[skip:]
    if not rows:
        raise VidcapError(f"{table} has {total:,} captions, so there are none to show after the first {skip:,}.")
    strips = _strips(rows, _files(rows, table, videos))
    items = [
        {
            "video": encodable(row["video"]),
            "times": [f"{row[edge]:.15g}" for edge in ("start", "end") if row.keys() >= {"start", "end"}],
            "caption": " ".join(row["caption"].split()),
            "confidence": row["confidence"],
            "edited": is_edited({name: row[name] for name in COLUMNS if name in row}),  # a note is no correction
            "frames": strip if isinstance(strip, str) else None,
            "error": None if isinstance(strip, str) else str(strip),
        }
        for row, strip in zip(rows, strips, strict=True)
    ]
    for item in items:  # under which the browser remembers a correction, also for a later page of the same rows
        item["key"] = digest([item["video"], item["times"], item["caption"], str(table.resolve())])[:24]
    script = Path(__file__).with_name("review.js").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("review.html").read_text("utf-8"))
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = template.render(table=table.name, items=items, total=total, skip=skip, script=script, allowed=allowed)
    page.write_text(text, "utf-8", "replace")
    return len(rows), total


def _files(rows: list[Row], table: Path, videos: Path | None) -> dict[str, Path | ClipError]:
    """A relative name counts from the current folder, or failing that from the table's."""
    names = {row["video"] for row in rows}
    if videos:
        return NameIndex(expand([videos]), f"videos in {videos}").match(names)
    return {name: Path(name) if Path(name).exists() else table.parent / name for name in names}


def _strips(rows: list[Row], files: dict[str, Path | ClipError]) -> list[str | ClipError]:
    strips: dict[int, str | ClipError] = {}
    clips: list[tuple[int, Clip]] = []
    for at, row in enumerate(rows):
        if isinstance(file := files[row["video"]], ClipError):
            strips[at] = file
        else:
            clips.append((at, Clip(file, start=row.get("start", 0.0), end=row.get("end"))))
    clips = [clips[at] for at in decoding_order([clip for _, clip in clips])]
    outcomes = clip_results([(partial(frame_strip, side=_FRAME_SIDE), clip) for _, clip in clips])
    with reporting("taking frames", len(clips), "clip") as progress:
        for (at, _), outcome in zip(clips, outcomes, strict=True):
            strips[at] = outcome
            progress.update()
    if not any(isinstance(strip, str) for strip in strips.values()):
        raise VidcapError(
            printable(f"None of the videos can be read, such as {rows[0]['video']}: {strips[0]}. ")
            + "Give their folder with --videos."
        )
    return [strips[at] for at in range(len(rows))]
