"""`vidcap caption` and `vidcap review`."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vidcap.archive.formats import SUBTITLES, TABLES, as_text, write_rows
from vidcap.archive.rows import Model, Row
from vidcap.cli import cluster_captioning
from vidcap.cli.options import (
    PATH,
    captioning_options,
    emit,
    features_option,
    json_option,
    model_option,
    name_option,
    workspace_option,
)
from vidcap.cli.output import Output, overwrite_option
from vidcap.errors import VidcapError, printable
from vidcap.progress import reporting, say

if TYPE_CHECKING:
    from vidcap.archive.captioning import Options
    from vidcap.archive.ledger import OtherVersions
    from vidcap.archive.sources import Source
    from vidcap.archive.updating import Tally
    from vidcap.captioner import Captioner

_CANDIDATES_PRINTED = 10


@click.command()
@click.argument("videos", nargs=-1, type=PATH, metavar="VIDEO_OR_DIR...")
@model_option
@captioning_options
@click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    help="A .csv, .json, .jsonl or .parquet table to bring up to date, a .vtt or .srt file, or a folder for those.",
)
@overwrite_option
@click.option(
    "--format", "form", type=click.Choice([*TABLES, *SUBTITLES]), help="The format, if --out does not tell it."
)
@features_option
@name_option
@workspace_option
@json_option
def caption(
    videos: tuple[Path, ...],
    model: str,
    other_versions: "OtherVersions",
    out: Path | None,
    overwrite: bool,
    form: str | None,
    features: tuple[str, ...],
    model_name: str,
    workspace: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Caption videos. One that cannot be read gets an error in its row, and the exit status is then 1.

    With --out, the same command goes on where it was stopped, and later captions only new and changed videos.
    """
    from vidcap.archive.captioning import Options
    from vidcap.archive.sources import Source, WithArrays, list_files
    from vidcap.recipes.job import named_paths

    options = Options(**settings)
    if not videos and not features:
        raise click.UsageError("Give a video or a folder of videos.")
    if options.timed and features:
        raise click.UsageError(
            "--every and --shots cannot be used with precomputed features, which describe whole clips."
        )
    source = WithArrays(list_files(videos), named_paths(features)) if features else Source(list_files(videos))
    form = form or _format_of(out, options.timed and len(source.videos) == 1)
    many = len(source.videos) > 1 or any(path.is_dir() for path in videos)
    to_folder = bool(
        out and form in SUBTITLES and (out.is_dir() or (many and not (out.exists() or _suffix_format(out))))
    )
    if form in SUBTITLES and not (options.timed and (to_folder or len(source.videos) == 1)):
        raise click.UsageError(
            f"Subtitles need --shots or --every SECONDS. For several videos, give --format {form} --out FOLDER."
        )

    def load() -> "Captioner":
        from vidcap.api import Captioner

        captioner = Captioner.load(model, workspace, model_name)
        captioner.known_category(options.category)
        return captioner

    if out and form:
        tally = _to_output(source, options, load, out, form, to_folder, overwrite, other_versions, as_json)
    else:
        tally = _to_terminal(source, options, load(), "json" if as_json else form)
    sys.exit(1 if tally.failed else 0)


def _suffix_format(path: Path) -> str | None:
    return suffix if (suffix := path.suffix.lower().removeprefix(".")) in (*TABLES, *SUBTITLES) else None


def _format_of(out: Path | None, one_timed_video: bool) -> str | None:
    if out and not _suffix_format(out):
        raise click.UsageError(f"--out must end in one of .{', .'.join(TABLES + SUBTITLES)}, or come with --format.")
    return _suffix_format(out) if out else "vtt" if one_timed_video else None


def _to_terminal(source: "Source", options: "Options", captioner: "Captioner", form: str | None) -> "Tally":
    from vidcap.archive.captioning import Task, caption_videos
    from vidcap.archive.ledger import columns_for
    from vidcap.archive.scratch import DiskIndex
    from vidcap.archive.updating import Tally, watched

    if form == "parquet":
        raise click.UsageError("Parquet needs a file. Give --out FILE.")
    tally, held = Tally(), DiskIndex[Row]()
    with reporting("captioning", len(source.videos), "video") as progress:
        captioned = caption_videos(captioner, source, map(Task, source.videos), options)
        rows: Iterable[Row] = (each.row for each in watched(captioned, progress, tally))
        # JSON waits, since a failure's message must be the only value. So does what would mix with the progress line.
        if form == "json" or sys.stdout.isatty():
            for row in rows:
                held.add("", row)
        else:
            _print(rows, form, columns_for(options, {}))
            return tally
    _print(held, form, columns_for(options, {}))
    return tally


def _to_output(
    source: "Source",
    options: "Options",
    load: Callable[[], "Captioner"],
    out: Path,
    form: str,
    to_folder: bool,
    overwrite: bool,
    other_versions: "OtherVersions",
    as_json: bool,
) -> "Tally":
    from vidcap.archive.ledger import Ledger
    from vidcap.archive.reading import ForeignFile
    from vidcap.archive.subtitles import TABLE, Subtitles
    from vidcap.archive.table import Table, own_state
    from vidcap.archive.updating import update

    path, table_form = (out / TABLE, "csv") if to_folder else (out, form)
    output = Output(path, "caption", overwrite or table_form in TABLES)
    # Subtitles and pipes cannot be read back, so their rows stay in the state folder.
    is_copy = output.is_stream or table_form in SUBTITLES
    with own_state(out, lasting=not output.is_stream) as state:
        ledger = Ledger(source, options, state)
        if is_copy:
            table, other_versions = Table(state / "table.jsonl", "jsonl", ledger, overwrite), "redo"
        else:
            try:
                table = Table(path, table_form, ledger, overwrite)
            except ForeignFile:
                Output(path, "caption", overwrite=False)  # which passes if an earlier release wrote it
                table = Table(path, table_form, ledger, overwrite=True)
            except VidcapError as error:
                raise VidcapError(f"{error} To start anew, name another file, or add --overwrite.") from error
        subtitles = Subtitles(out, form, ledger, state, overwrite) if to_folder else None
        captioner = load()
        ledger.use(Model(captioner.fingerprint, captioner.version), other_versions, path)

        def copy() -> None:
            with output.writing() as draft:
                write_rows(draft, form, ledger.listed(), ledger.columns)

        def save() -> None:
            if table.write_if_due() and is_copy and not output.is_stream:
                copy()

        try:
            tally = update(ledger, captioner, ledger.videos, save, subtitles.write if subtitles else None)
        except BaseException:
            if ledger.has_news:
                with suppress(Exception):  # the first failure is the one to tell, and the rows are in the journal
                    table.write()
                    say("Stopped. The same command goes on from here.")
            raise
        table.write()
        if is_copy:
            copy()
        ledger.finish()
    others = 0 if is_copy else sum(1 for _ in ledger.others())
    say(f"Wrote {out}: {tally}" + (f" It keeps {others:,} rows of videos that were not given." if others else ""))
    if as_json:
        _print(ledger.listed(), "json", {})
    return tally


def _print(rows: Iterable[Row], form: str | None, columns: dict[str, Any]) -> None:
    for text in as_text(form, rows, columns) if form else map(_as_lines, rows):
        click.echo(text, nl=False)


def _as_lines(row: Row) -> str:
    if "caption" not in row:
        return ""
    span = f" [{row['start']:g}-{row['end']:g} s]" if "start" in row else ""
    confidence = "" if row["confidence"] is None else f"  (confidence {row['confidence']:.2f})"
    lines, candidates = [f"{row['video']}{span}: {row['caption']}{confidence}"], row.get("candidates", [])
    for candidate in candidates[:_CANDIDATES_PRINTED]:
        lines.append(f"  {candidate['score']:6.3f}  {candidate['caption']}  ({', '.join(candidate['sources'])})")
    if len(candidates) > _CANDIDATES_PRINTED:
        lines.append(f"  ... and {len(candidates) - _CANDIDATES_PRINTED} more, which --json lists")
    return "".join(printable(line) + "\n" for line in lines)


@click.command()
@click.argument("table", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@click.option("--out", type=PATH, default="review.html", show_default=True, metavar="FILE", help="The page.")
@click.option("--limit", type=click.IntRange(1), default=200, show_default=True, help="The most captions to show.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out this many of the least confident.")
@click.option("--videos", type=PATH, metavar="DIR", help="Where the videos are, if not where TABLE says.")
@overwrite_option
@json_option
def review(table: Path, out: Path, limit: int, skip: int, videos: Path | None, overwrite: bool, as_json: bool) -> None:
    """Make a page on which to correct the least confident captions of TABLE, and to save them as training data."""
    from vidcap.archive.review import write_page

    if (form := _suffix_format(table)) not in TABLES:
        raise click.UsageError(f"TABLE must end in one of .{', .'.join(TABLES)}.")
    with Output(out, "review", overwrite).writing() as draft:
        shown, total = write_page(draft, table, str(form), videos, limit, skip)
    say(f"Wrote {out}, with {shown:,} of {total:,} captions. Open it in a browser.")
    if as_json:
        emit({"page": str(out), "shown": shown, "captions": total})


COMMANDS = (caption, review, *cluster_captioning.COMMANDS)
