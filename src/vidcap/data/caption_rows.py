"""Each caption format, read as the same rows."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from vidcap.data.limits import MAX_CAPTION_FILE_BYTES
from vidcap.errors import VidcapError

# By role, the names that a column or key may have, best first, in lower case and without separators.
_NAMES = {
    "id": ("videoid", "clipid", "imageid", "vid", "video", "clip", "filename", "file", "videoname", "videopath", "id"),
    "caption": ("caption", "captions", "encap", "sentence", "sentences", "description", "text"),
    "split": ("split", "subset", "partition", "set"),
    "category": ("category", "categoryid"),
}
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 20  # rows


class Row(NamedTuple):
    """What one line or record says about a clip. All but the id may be empty."""

    id: str
    caption: str = ""
    split: str = ""
    category: str = ""
    number: str = ""  # by which COCO-style predictions name the clip


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_CAPTION_FILE_BYTES:
            raise VidcapError(f"{path} is past the limit of {MAX_CAPTION_FILE_BYTES // 2**30} GiB. Split it in parts.")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise VidcapError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VidcapError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'."
        ) from error
    if "\0" in text:
        raise VidcapError(f"{path} is not UTF-8 text: it holds NUL bytes. Save it as UTF-8.")
    return text


def _parse_json(text: str, path: Path) -> list[Any]:
    """The values of a JSON file (one) or of a JSON Lines file (many)."""
    decoder, values = json.JSONDecoder(strict=False), []
    start = re.compile(r"\S")
    position = 0
    try:
        while found := start.search(text, position):
            value, position = decoder.raw_decode(text, found.start())
            values.append(value)
    except (json.JSONDecodeError, RecursionError) as error:
        raise VidcapError(f"{path} is not valid JSON: {error}.") from error
    return values


def read_rows(path: Path) -> Iterator[Row]:
    text = _read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        values = _parse_json(text, path)
        return _json_rows(values[0] if len(values) == 1 else values, path)
    return _table_rows(text, path)


def _roles(names: list[str]) -> dict[str, str]:
    """Which of these column names plays each role."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    found = {role: next((plain[name] for name in known if name in plain), None) for role, known in _NAMES.items()}
    return {role: name for role, name in found.items() if name is not None}


def _json_rows(value: Any, path: Path) -> Iterator[Row]:
    if isinstance(value, list):
        yield from _records(value, path)
    elif not isinstance(value, dict):
        raise VidcapError(f"{path} holds {str(value)[:40]!r} where a record of captions should be.")
    elif isinstance(value.get("videos"), list):  # MSR-VTT
        yield from _numbered(value["videos"], path)
        yield from _records(value.get("sentences", []), path)
    elif isinstance(value.get("annotations"), list):  # COCO, where a file name stands for its number
        images = list(_objects(value.get("images", []), path))
        names = {str(image.get("id")): str(image.get("file_name") or image.get("id")) for image in images}
        yield from _numbered([{**image, "video_id": names[str(image.get("id"))]} for image in images], path)
        yield from (row._replace(id=names.get(row.id, row.id)) for row in _records(value["annotations"], path))
    elif isinstance(value.get("predictions"), list):
        yield from _records(value["predictions"], path)
    elif "id" in (roles := _roles(list(value))) and len(roles) > 1:
        yield from _records([value], path)
    else:  # id -> captions
        yield from _records([{"id": key, "caption": captions} for key, captions in value.items()], path)


def _numbered(clips: list[Any], path: Path) -> Iterator[Row]:
    for clip in _objects(clips, path):
        yield from (row._replace(number=_scalar(clip.get("id"), path)) for row in _records([clip], path))


def _objects(records: Any, path: Path) -> Iterator[dict[str, Any]]:
    for number, record in enumerate(records if isinstance(records, list) else [records], 1):
        if not isinstance(record, dict):
            raise VidcapError(f"{path}: record {number} is {str(record)[:40]!r}, not an object.")
        yield record


def _records(records: Any, path: Path) -> Iterator[Row]:
    keys: list[str] = []
    roles: dict[str, str] = {}
    for number, record in enumerate(_objects(records, path), 1):
        if keys != list(record):
            keys, roles = list(record), _roles(list(record))
        clip, captions, split, category = (record[roles[role]] if role in roles else None for role in _NAMES)
        if not _scalar(clip, path):
            raise VidcapError(f"{path}: record {number} has no clip id. Give it a 'video_id'.")
        for caption in captions if isinstance(captions, list) and captions else [captions or None]:
            yield Row(_scalar(clip, path), _scalar(caption, path), _scalar(split, path), _scalar(category, path))


def _scalar(value: Any, path: Path) -> str:
    if isinstance(value, dict | list):
        raise VidcapError(f"{path} holds {json.dumps(value)[:60]} where an id, a caption or a label should be.")
    if isinstance(value, float) and (value.is_integer() or value != value):  # as pandas writes a column with gaps
        value = int(value) if value == value else None
    return "" if value is None else str(value).strip()


def _cells(text: str, delimiter: str, **options: Any) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **options)


def _table_rows(text: str, path: Path) -> Iterator[Row]:
    head = text[:65536]
    for delimiter in _DELIMITERS:
        for skipped, cells in enumerate(islice(_cells(head, delimiter), _HEADER_WITHIN)):
            if {"id", "caption"} <= _roles(cells).keys():
                return _below_header(text, path, delimiter, skipped)
    lines = [line for line in re.split(r"\r\n|\r|\n", text) if line.strip()]
    if lines and all(line.rstrip().count("\t") <= 1 and "\t" in line for line in lines):  # MSVD
        # Its captions hold stray quotes, so a quote only counts as one where a spreadsheet put it around an id.
        quoting: Any = csv.QUOTE_MINIMAL if lines[0].startswith('"') else csv.QUOTE_NONE
        return (Row(*(cell.strip() for cell in cells[:2])) for cells in csv.reader(lines, "excel-tab", quoting=quoting))
    raise VidcapError(
        f"{path} has no header with a clip id and a caption column, such as 'video_id,caption', "
        f"and its lines are not all 'id<TAB>caption'. It begins: {head[:60]!r}"
    )


def _below_header(text: str, path: Path, delimiter: str, skipped: int) -> Iterator[Row]:
    reader = _cells(text, delimiter, strict=True)
    try:
        header = next(islice(reader, skipped, None))
        while not header[-1].strip():
            header.pop()
        roles = _roles(header)
        if repeated := [name for name in roles.values() if header.count(name) > 1]:
            raise VidcapError(f"{path} has two columns named '{repeated[0]}'. Put each caption on a row of its own.")
        columns = [header.index(roles[role]) if role in roles else None for role in _NAMES]
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise VidcapError(
                    f"{path}, line {reader.line_num}: more fields than the header's {len(header)}. "
                    f"Put quotes around a caption that holds {delimiter!r}."
                )
            if cells[: len(header)] == header:  # files joined end to end
                continue
            row = Row(*(cells[at].strip() if at is not None and at < len(cells) else "" for at in columns))
            if row.id:
                yield row
            elif any(row):
                raise VidcapError(f"{path}, line {reader.line_num}: the clip id is empty. Give it on every row.")
    except csv.Error as error:
        raise VidcapError(
            f"{path}, line {reader.line_num}: {error}. Close each quoted field, and double any quotes inside it."
        ) from error
