"""Match a file of predicted captions to the clips of the references."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from vidcap.data.annotations.columns import find_columns
from vidcap.data.annotations.names import named_for
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.rows import Row, read_rows
from vidcap.data.annotations.sources import read_tables
from vidcap.data.annotations.spans import Span
from vidcap.data.annotations.table import read_text
from vidcap.data.captions import Annotation, clip_id, span_id
from vidcap.data.text import why_not_words
from vidcap.errors import VidcapError, some

# A line that `caption` prints, and one that --explain adds below it.
_PRINTED = re.compile(r"(.+?)(?: \[([\d.]+)-([\d.]+) s\])?: (.*?)(?:  \(confidence [\d.]+\))?")
_CANDIDATE = "  "


def match_predictions(
    source: Path | Mapping[str, str], clips: Mapping[str, Annotation], subset: bool = False
) -> dict[str, str]:
    """Each predicted clip's caption. Unless `subset`, every clip of the splits that are touched must have one."""
    numbers = {clip.number: name for name, clip in clips.items() if clip.number}
    predictions: dict[str, str] = {}
    if isinstance(source, Path):
        path, rows = str(source), _printed(source) or _rows(source)
    else:
        path, rows = "The mapping", [_row(str(name), caption) for name, caption in source.items()]
    for row in rows:
        # Where the references are of whole videos, the times beside a prediction say nothing more.
        names = [span_id(video, span) for span in (row.span, None) for video in _spellings(row.id)]
        name = next((name for name in names if name in clips), numbers.get(row.id, names[0]))
        if name in predictions:
            raise VidcapError(f"{path} has more than one caption for {name}. Give one for each clip.")
        predictions[name] = row.caption
    if not predictions:
        raise VidcapError(f"{path} holds no predictions.")
    if unknown := [name for name in predictions if name not in clips or not clips[name].captions]:
        raise VidcapError(
            f"These predicted ids have no references: {some(unknown)}. The references' ids: {some(clips, 3)}."
        )
    touched = {frozenset(clips[name].splits) for name in predictions}
    missing = [
        name
        for name, clip in clips.items()
        if frozenset(clip.splits) in touched and clip.captions and name not in predictions
    ]
    if missing and not subset:
        raise VidcapError(f"These ids have no prediction: {some(missing)}. Add them, or score the rest with --subset.")
    for name, caption in predictions.items():
        for text in (caption, *clips[name].captions):
            if fault := why_not_words(text):
                raise VidcapError(f"{name}: the caption {text[:40]!r} {fault}.")
    return predictions


def _spellings(name: str) -> list[str]:
    """The id as written, and then without ever more of its folders, since `caption` names a video by its path."""
    paths = [name, *("/".join(parts[at:]) for parts in [name.split("/")] for at in range(1, len(parts)))]
    return [each for path in paths for each in (path, clip_id(path))]


def _row(name: str, caption: str, span: Span | None = None) -> Row:
    return Row(name, span, caption, "", "", "", "")


def _printed(path: Path) -> list[Row]:
    """The rows of a file to which `caption`'s plain output was sent. Any other file gives none."""
    if path.suffix.lower() not in ("", ".txt", ".log", ".out") or not path.is_file():
        return []
    rows: list[Row] = []
    for line in read_text(path).splitlines():
        if line and not (rows and line.startswith(_CANDIDATE)):
            if not (found := _PRINTED.fullmatch(line)) or (clip_id(found[1]) == found[1] and found.end(4) == len(line)):
                return []
            rows.append(_row(found[1], found[4], (float(found[2]), float(found[3])) if found[2] else None))
    return rows


def _rows(path: Path) -> Iterator[Row]:
    """Only one column is the prediction, since a file of results often has the references beside it."""
    for table in read_tables(path, Reading()):
        if {"video", "error"} <= set(table.columns):  # `caption` wrote it, and gave no caption where it gave an error
            table.records = [
                (at, record) for at, record in table.records if record.get("caption") or not record.get("error")
            ]
        best = named_for("caption", table.columns)[:1]
        reading = Reading(columns={"caption": tuple(best)} if best else {})
        yield from read_rows(table, find_columns(table, reading))
