"""Write rows as a table or as subtitles, a few at a time. Each format escapes what its readers would act on."""

import csv
import html
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace
from typing import Any

from vidcap.archive.rows import Row, encodable
from vidcap.data.annotations.delimited import guarded

TABLES, SUBTITLES = ("csv", "json", "jsonl", "parquet"), ("vtt", "srt")

Columns = Mapping[str, Any]  # by name, a value of its type if it is a column that a person added

_ROWS_IN_A_GROUP = 2048


def write_rows(path: Path, form: str, rows: Iterable[Row], columns: Columns) -> None:
    if form == "parquet":
        _write_parquet(path, iter(rows), columns)
        return
    # A spreadsheet needs the byte-order mark to read accents.
    with path.open("w", encoding="utf-8-sig" if form == "csv" else "utf-8", errors="replace", newline="") as file:
        file.writelines(as_text(form, rows, columns))


def as_text(form: str, rows: Iterable[Row], columns: Columns) -> Iterator[str]:
    if form == "csv":
        return _as_csv(rows, columns)
    if form == "json":
        return _as_json(rows)
    if form == "jsonl":
        return (json.dumps(row, default=str) + "\n" for row in rows)
    if form == "vtt":
        return chain(["WEBVTT\n\n"], _cues(rows, ".", lambda text: html.escape(text, quote=False)))
    # SRT has no escapes, so the brackets of a would-be tag become look-alikes.
    return _cues(rows, ",", lambda text: text.replace("<", "\u2039").replace(">", "\u203a"))


def _as_json(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for number, row in enumerate(rows):
        yield (",\n" if number else "\n") + indent(json.dumps(row, indent=2, default=str), "  ")
    yield "\n]\n"


def _as_csv(rows: Iterable[Row], columns: Columns) -> Iterator[str]:
    def cell(value: Any) -> Any:
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        return guarded(text) if isinstance(text, str) else text

    line = csv.writer(SimpleNamespace(write=str)).writerow  # it returns what `write` does
    yield line(map(cell, columns))
    yield from (line(cell(row.get(name)) for name in columns) for row in rows)


def _cues(rows: Iterable[Row], point: str, escape: Callable[[str], str]) -> Iterator[str]:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"

    for number, row in enumerate((row for row in rows if row.keys() >= {"caption", "start", "end"}), 1):
        text = escape(" ".join(row["caption"].split()))  # an empty line would end the cue
        yield f"{number}\n{clock(row['start'])} --> {clock(row['end'])}\n{text}\n\n"


def _write_parquet(path: Path, rows: Iterator[Row], columns: Columns) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    candidate = pa.struct({"caption": pa.string(), "score": pa.float64(), "sources": pa.list_(pa.string())})
    types = dict.fromkeys(("start", "end", "confidence"), pa.float64())
    types |= {"version": pa.int64(), "candidates": pa.list_(candidate)}
    schema = pa.schema(
        (name, types.get(name) or pa.scalar("" if example is None else example).type)
        for name, example in columns.items()
    )
    with ParquetWriter(path, schema) as writer:
        while group := [row | {"video": encodable(row["video"])} for row in islice(rows, _ROWS_IN_A_GROUP)]:
            writer.write_table(pa.Table.from_pylist(group, schema))
