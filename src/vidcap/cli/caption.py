"""`vidcap caption`."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.cli.formats import FORMATS, Records
from vidcap.cli.options import PATH, emit, features_option, json_option, model_option, name_option, workspace_option
from vidcap.cli.output import Output, overwrite_option
from vidcap.data.videos_folder import NameIndex, expand
from vidcap.errors import ClipError, VidcapError, printable, unless_failed
from vidcap.progress import reporting, say

if TYPE_CHECKING:
    from vidcap.data.video import Clip

_CANDIDATES_PRINTED = 10


@click.command()
@click.argument("videos", nargs=-1, type=PATH, metavar="VIDEO_OR_DIR...")
@model_option
@click.option("--category", help="The videos' category, for a model that was trained with categories.")
@click.option("--explain", is_flag=True, help="Show the candidates and their scores.")
@click.option("--every", type=click.FloatRange(0.1), metavar="SECONDS", help="Caption each span of this length.")
@click.option("--out", type=PATH, metavar="FILE", help="Write to a .csv, .json, .vtt or .srt file.")
@overwrite_option
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="The format, if --out does not tell it.")
@features_option
@name_option
@workspace_option
@json_option
def caption(
    videos: tuple[Path, ...],
    model: str,
    category: str | None,
    explain: bool,
    every: float | None,
    out: Path | None,
    overwrite: bool,
    form: str | None,
    features: tuple[str, ...],
    model_name: str,
    workspace: Path,
    as_json: bool,
) -> None:
    """Caption videos. One that cannot be read gets an error in its row, and the exit status is then 1."""
    from vidcap.recipes.job import named_paths

    if not videos and not features:
        raise click.UsageError("Give a video or a folder of videos.")
    if every and features:
        raise click.UsageError("--every cannot be used with precomputed features, which describe whole clips.")
    named = expand(videos)
    form = _format(form, out, every, len(named))
    output = Output(out, "caption", overwrite) if out else None
    rows = _rows(named, every)
    arrays = _arrays(rows, named, named_paths(features))

    from vidcap.api import Captioner

    captioner = Captioner.load(model, workspace, model_name)
    good = [(record, clip) for record, clip in rows if "error" not in record]
    outcomes = captioner.explain([clip for _, clip in good if clip], category, arrays)
    with reporting("captioning", len(good), "clip") as progress:
        for (record, _), outcome in zip(good, outcomes, strict=True):
            if isinstance(outcome, ClipError):
                record["error"] = str(outcome)
            else:
                record["caption"] = outcome.caption
                record |= {"candidates": [asdict(candidate) for candidate in outcome.candidates]} if explain else {}
            progress.update()

    records = [record for record, _ in rows]
    if output and form:
        with output.writing() as draft:  # a spreadsheet needs the byte-order mark to read accents
            draft.write_bytes(FORMATS[form](records).encode("utf-8-sig" if form == "csv" else "utf-8", "replace"))
        say(f"Wrote {out}.")
    if as_json:
        emit(records)
    elif not out:
        click.echo(FORMATS[form](records) if form else _as_text(records), nl=False)
    failed = [record for record in records if "error" in record]
    for record in failed:
        say(printable(f"Error: {record['video']}: {record['error']}"))
    sys.exit(1 if failed else 0)


def _format(form: str | None, out: Path | None, every: float | None, videos: int) -> str | None:
    form = form or (out.suffix.lower().removeprefix(".") if out else "vtt" if every and videos == 1 else None)
    if form is not None and form not in FORMATS:
        raise click.UsageError(f"--out must end in one of .{', .'.join(FORMATS)}, or come with --format.")
    if form in ("vtt", "srt") and (not every or videos != 1):
        raise click.UsageError("Subtitles are for one video at a time, with --every SECONDS.")
    return form


def _rows(named: list[tuple[str, Path]], every: float | None) -> list[tuple[dict[str, Any], "Clip | None"]]:
    """A record to fill in for each video, or for each span of each."""
    from vidcap.data.video import Clip, duration, spans
    from vidcap.data.workers import results

    if not every:
        return [({"video": str(path)}, Clip(path)) for _, path in named]
    rows: list[tuple[dict[str, Any], Clip | None]] = []
    for (_, path), seconds in zip(named, results(duration, [Clip(path) for _, path in named]), strict=True):
        if isinstance(seconds, ClipError):
            rows.append(({"video": str(path), "error": str(seconds)}, None))
            continue
        for clip in spans(path, seconds, every):
            rows.append(
                ({"video": str(path), "start": round(clip.start, 3), "end": round(clip.end or seconds, 3)}, clip)
            )
    return rows


def _arrays(
    rows: list[tuple[dict[str, Any], "Clip | None"]], named: list[tuple[str, Path]], paths: dict[str, str]
) -> dict[str, list[Any]]:
    """Each good row's precomputed arrays. With no videos, the first feature's clips become the rows."""
    from vidcap.data.captions import clip_id
    from vidcap.features.arrays import PrecomputedArrays

    files = {name: PrecomputedArrays(Path(path)) for name, path in paths.items()}
    if not files:
        return {}
    names = [name for name, _ in named] or list(next(iter(files.values())))
    if not names:
        raise VidcapError(f"{next(iter(paths.values()))} holds no arrays.")
    rows += [] if named else [({"video": name}, None) for name in names]
    uses = Counter(name for name, _ in set(named))
    ids = [clip_id(name if uses[name] == 1 else str(path)) for name, path in named] or names
    keys = {
        name: NameIndex(((key, key) for key in file), f"arrays of {name}").match(ids) for name, file in files.items()
    }
    found = []
    for (record, _), clip in zip(rows, ids, strict=True):
        try:
            found.append({feature: file[unless_failed(keys[feature][clip])] for feature, file in files.items()})
        except ClipError as error:
            record["error"] = str(error)
    return {feature: [clip[feature] for clip in found] for feature in files}


def _as_text(records: Records) -> str:
    lines = []
    for record in (record for record in records if "caption" in record):
        span = f" [{record['start']:g}-{record['end']:g} s]" if "start" in record else ""
        lines.append(f"{record['video']}{span}: {record['caption']}")
        candidates = record.get("candidates", [])
        for candidate in candidates[:_CANDIDATES_PRINTED]:
            lines.append(f"  {candidate['score']:6.3f}  {candidate['caption']}  ({', '.join(candidate['sources'])})")
        if len(candidates) > _CANDIDATES_PRINTED:
            lines.append(f"  ... and {len(candidates) - _CANDIDATES_PRINTED} more, which --json lists")
    return "".join(printable(line) + "\n" for line in lines)


COMMANDS = (caption,)
