"""Find the tables of records in a file or folder that was given as captions."""

import re
from pathlib import Path

from vidcap.data.annotations.binary import read_parquet, read_workbook
from vidcap.data.annotations.cells import CellError
from vidcap.data.annotations.delimited import read_delimited
from vidcap.data.annotations.names import plain
from vidcap.data.annotations.nested import read_json
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.sidecars import SUBTITLE_SUFFIXES, read_sidecar, read_sidecars
from vidcap.data.annotations.table import Table, read_text
from vidcap.data.videos_folder import VIDEO_SUFFIXES, list_folder
from vidcap.errors import VidcapError, some

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", *_JSON_SUFFIXES)


def read_tables(path: Path, reading: Reading) -> list[Table]:
    tables = [table for table in (_in_folder if path.is_dir() else _in_file)(path, reading) if table.records]
    if not tables:
        raise VidcapError(f"{path} holds no captions.")
    return tables


def _in_file(path: Path, reading: Reading) -> list[Table]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise VidcapError(f"{path} is a kind of spreadsheet that vidcap does not read. Save it as .xlsx or as CSV.")
    if suffix in SUBTITLE_SUFFIXES or (suffix == ".txt" and _is_beside_its_video(path)):
        return [read_sidecar(path)]
    if suffix in (".xlsx", ".xlsm"):
        tables = read_workbook(path, reading)
    elif suffix == ".parquet":
        tables = [read_parquet(path, reading)]
    else:
        tables = _in_text(read_text(path), path, reading)
    for table in tables:
        if _is_metadata(path) and "filename" in map(plain, table.columns):
            table.folder = path.parent
    return tables


def _in_text(text: str, path: Path, reading: Reading) -> list[Table]:
    if path.suffix.lower() not in _JSON_SUFFIXES and not re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        return [read_delimited(text, path, reading)] if text.strip() else []
    try:
        return read_json(text, path, reading)
    except CellError as error:
        raise VidcapError(f"{path}: {error}") from error
    except RecursionError as error:
        raise VidcapError(f"{path} is nested too deeply to be a file of captions.") from error


def _in_folder(folder: Path, reading: Reading) -> list[Table]:
    listing = list_folder(folder)
    if listing.unreadable:
        raise VidcapError(f"These folders may hold captions, but cannot be read: {some(map(str, listing.unreadable))}.")
    if metadata := [path for path in listing.others if _is_metadata(path)]:
        return [table for path in metadata for table in _in_file(path, reading)]
    if tables := read_sidecars(folder, listing):
        return tables
    files = some(str(path) for path in listing.others if path.suffix.lower() in (".txt", *_TABLE_SUFFIXES))
    raise VidcapError(
        f"{folder} has no .txt, .srt or .vtt file beside a video of the same name, and no metadata.csv. "
        "Give the captions with --captions FILE." + (f" These may be caption files: {files}." if files else "")
    )


def _is_metadata(path: Path) -> bool:
    """Whether this is the table of a Hugging Face video folder, whose `file_name` is relative to it."""
    return path.stem.lower() == "metadata" and path.suffix.lower() in _TABLE_SUFFIXES


def _is_beside_its_video(path: Path) -> bool:
    return any(path.with_suffix(each).is_file() for suffix in VIDEO_SUFFIXES for each in (suffix, suffix.upper()))
