"""A data set's annotations, gathered by clip from any number of caption files."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path

from vidcap.data.annotations.cells import label_name
from vidcap.data.annotations.columns import Columns, find_columns
from vidcap.data.annotations.names import SPLITS as SPLITS
from vidcap.data.annotations.names import plain, split_among, split_name, words_of
from vidcap.data.annotations.reading import Reading, typed
from vidcap.data.annotations.rows import Row, read_rows
from vidcap.data.annotations.sources import read_tables
from vidcap.data.annotations.spans import Span
from vidcap.data.annotations.table import Table
from vidcap.data.annotations.where import check_values, filtered
from vidcap.data.videos_folder import without_suffix
from vidcap.errors import VidcapError, some

_WORD = re.compile(r"[^\W_]")
_SURROGATES = re.compile("[\ud800-\udfff]")

category_name = label_name


@dataclass
class Annotation:
    captions: list[str] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)  # more than one is an error, which validation reports
    categories: set[str] = field(default_factory=set)
    number: str = ""
    video: str = ""  # the video's id, which is also the clip's unless that is a span
    file: str = ""  # the video's id as written, if it has an extension
    span: Span | None = None

    def absorb(self, other: "Annotation") -> None:
        self.captions += other.captions
        self.splits |= other.splits
        self.categories |= other.categories
        self.number = self.number or other.number


@dataclass
class DataSet:
    clips: dict[str, Annotation] = field(default_factory=dict)
    read: list[str] = field(default_factory=list)  # how each file was understood
    notes: list[str] = field(default_factory=list)
    split_by_file: bool = False  # whether any split came from an option or a name, and not from a column
    unsplit: list[str] = field(default_factory=list)  # where there are several tables, those that tell no split


_Gathered = dict[str, dict[Span | None, Annotation]]  # by the video's id as written


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def clip_id(name: str) -> str:
    """An id without a video file's extension, and with one spelling of accents and separators."""
    return without_suffix(_spelling(name))


def span_id(video: str, span: Span | None) -> str:
    """A span is named as data sets name a clip that they have cut: `<video>_<start>_<end>`."""
    return f"{video}_{span[0]:.15g}_{span[1]:.15g}" if span else video


def read_captions(paths: Sequence[Path], reading: Reading | None = None) -> dict[str, Annotation]:
    """Annotations in order of clip id, so that the order of files and clips makes no difference."""
    return read_data_set(paths, reading or Reading()).clips


def read_data_set(paths: Sequence[Path], reading: Reading) -> DataSet:
    sources = {
        (path.resolve(), split): path for path, split in zip(paths, chain(reading.splits, repeat("")), strict=False)
    }
    given = [(table, split) for (_, split), path in sources.items() for table in read_tables(path.absolute(), reading)]
    tables = [table for table, _ in given]
    check_values(tables, reading)
    data, videos, languages = DataSet(), _Gathered(), Counter[tuple[str, str]]()
    # Files that each describe one video are parts of one table, and a video may well be called `test`.
    several = len(tables) > 1 and not all(table.of_one_video for table in tables)
    names_root, ids_root = _common(table.path.parent for table in tables), _common(table.folder for table in tables)
    for table, split in given:
        columns = find_columns(table, reading, among_others=several)
        kept = filtered(table, reading)
        rows = list(read_rows(kept, columns))
        stated = {split_name(row.split) for row in rows if row.split}
        if split and stated - {split}:
            data.notes.append(
                f"All of {table} is in {split}, as --captions says, though its '{columns.splits[0]}' differs."
            )
        if len(tables) > 1 and not (split or stated or reading.pool):
            split = _named_split(table, names_root)
            if several and not split:
                data.unsplit.append(str(table))
        data.split_by_file |= bool(split)
        data.read.append(_description(table, columns, kept, split))
        data.notes += table.notes + columns.notes
        prefix = _below(ids_root, table.folder).as_posix() + "/" if table.folder else ""
        _gather(videos, rows, prefix, split)
        languages.update((columns.languages[0], row.language) for row in rows if row.language and row.caption)
    _refuse_mixed(languages, reading)
    if not videos:
        cause = "no row meets every --where" if reading.where else "there are no captions"
        raise VidcapError(f"In {some(map(str, tables))}, {cause}.")
    data.clips = dict(sorted(_by_clip_id(videos).items()))
    return data


def _description(table: Table, columns: Columns, kept: Table, split: str) -> str:
    parts = ["a caption file for each video" if table.of_one_video or table.path.is_dir() else str(columns)]
    if len(kept.records) < len(table.records):
        parts.append(f"--where keeps {len(kept.records):,} of {len(table.records):,} rows")
    if split:
        parts.append(f"given to {split}")
    return f"{table}: {'; '.join(parts)}."


def _common(folders: Iterable[Path | None]) -> Path:
    return Path(os.path.commonpath([os.path.normpath(folder) for folder in folders if folder] or ["/"]))


def _below(root: Path, folder: Path) -> Path:
    return Path(os.path.relpath(folder, root))


def _named_split(table: Table, root: Path) -> str:
    """The split that a table's sheet is named for, or else its file or the two folders above it, below `root`."""
    folders = _below(root, table.path.parent).parts[-2:]
    words = () if table.of_one_video else words_of(table.path.name)
    return split_among(words_of(table.part)) or split_among([*words, *folders])


def _gather(videos: _Gathered, rows: Iterable[Row], prefix: str, split: str) -> None:
    written, clip = None, Annotation()
    for row in rows:
        if (row.id, row.span) != written:
            written = row.id, row.span
            clip = videos.setdefault(_spelling(prefix + _spelling(row.id)), {}).setdefault(row.span, Annotation())
        if _WORD.search(row.caption):  # "-" and "..." are ways to leave a cell blank
            # Also clears the line breaks and form feeds that would misalign a line-based scorer.
            clip.captions.append(" ".join(_SURROGATES.sub("", row.caption).split()))
        if split or row.split:
            clip.splits.add(split or split_name(row.split))
        if row.number:
            clip.number = row.number
        if row.category and (category := category_name(row.category)):
            clip.categories.add(category)


def _refuse_mixed(languages: Counter[tuple[str, str]], reading: Reading) -> None:
    """`languages` counts the captions by their language's column and value."""
    if len({label_name(language) for _, language in languages} - {""}) < 2:
        return
    (column, commonest), _ = languages.most_common(1)[0]
    if plain(column) not in map(plain, reading.where):
        found = some((f"{language} ({count:,})" for (_, language), count in languages.most_common()), 8)
        raise VidcapError(
            f"The captions are in several languages: {found}. Keep one with {typed('where', column, commonest)}, "
            "or repeat that option for each language that one model should mix."
        )


def _by_clip_id(videos: _Gathered) -> dict[str, Annotation]:
    """`a.mp4` and `a` are one video, named `a`. Only if there is an `a.mov` too do the two keep their extensions."""
    stems = {name: clip_id(name) for name in videos if clip_id(name) != name}
    uses = Counter(stems.values())
    merged: _Gathered = defaultdict(dict)
    files = {}
    for name in (*stems, *(name for name in videos if name not in stems)):
        video = stems[name] if name in stems and uses[stems[name]] == 1 else name
        if name in stems:
            files[video] = name
        for span, clip in videos[name].items():
            merged[video].setdefault(span, Annotation()).absorb(clip)
    clips: dict[str, Annotation] = {}
    for video, parts in merged.items():
        if len(parts) > 1 and None in parts and not parts[None].captions:  # a row about the video is about each span
            whole = parts.pop(None)
            for clip in parts.values():
                clip.absorb(whole)
        for span, clip in parts.items():
            entry = Annotation(video=video, file=files.get(video, ""), span=span)
            clips.setdefault(span_id(video, span), entry).absorb(clip)
    return clips
