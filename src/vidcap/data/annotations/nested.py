"""Records in JSON: in a list, under their clips' ids, within other records, or in two lists that are joined."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vidcap.data.annotations.cells import text_of
from vidcap.data.annotations.names import SPLITS, named_for, plain, split_name
from vidcap.data.annotations.reading import Reading
from vidcap.data.annotations.spans import names_times
from vidcap.data.annotations.table import NUMBER, Record, Table, has_role
from vidcap.errors import VidcapError

_CLIP_LISTS = ("videos", "images", "clips")
_CAPTION_LISTS = ("sentences", "annotations", "captions")
_WRAPPERS = (*_CAPTION_LISTS, *_CLIP_LISTS, "predictions", "database", "data", "results", "records", "items", "rows")
_ASSISTANTS = ("gpt", "assistant", "model")


def read_json(text: str, path: Path, reading: Reading) -> list[Table]:
    values = _parse(text, path)
    document = _unwrapped(values[0] if len(values) == 1 else values, reading)
    parts = {"": document}
    if isinstance(document, dict) and _is_by_split(document):
        parts = {key: _unwrapped(part, reading) for key, part in document.items() if split_name(key) in SPLITS}
    return [
        Table(path, "record", flat_records(_records(part, path, reading), path, reading), key)
        for key, part in parts.items()
    ]


def _parse(text: str, path: Path) -> list[Any]:
    """The values of a JSON file (one) or of a JSON Lines file (many)."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Record:
        record: Record = {}
        for key, value in pairs:
            if record.setdefault(key, value) is not value and record[key] != value:
                raise VidcapError(f"{path} has the key '{key}' twice in one object. Put its values in one list.")
        return record

    decoder, values = json.JSONDecoder(strict=False, object_pairs_hook=without_repeats), []
    start = re.compile(r"\S")
    position = 0
    try:
        while found := start.search(text, position):
            value, position = decoder.raw_decode(text, found.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise VidcapError(f"{path} is not valid JSON: {error}.") from error
    return values


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _is_by_split(document: Record) -> bool:
    """Whether the keys are splits, apart from remarks such as a version. A clip may be called `test`, too."""
    parts = [key for key, value in document.items() if isinstance(value, dict | list) and key != "info"]
    filled = any(isinstance(document[key], dict) or _holds_objects(document[key]) for key in parts)
    return filled and all(split_name(key) in SPLITS for key in parts)


def _is_record(value: Record, reading: Reading) -> bool:
    """Whether an object's keys are the names of columns, and not the ids of clips."""
    ids = [key for key in value if has_role("id", [key], reading)]
    others = any(has_role(role, value, reading) for role in ("caption", "split", "category"))
    return bool(ids) and (others or any(_holds_objects(each) for each in value.values()))


def _unwrapped(document: Any, reading: Reading) -> Any:
    """The part of a document that holds the captions."""
    if not isinstance(document, dict):
        return document
    clips, captions = (
        next((document[key] for key in keys if _holds_objects(document.get(key))), None)
        for keys in (_CLIP_LISTS, _CAPTION_LISTS)
    )
    if clips:
        return list(_joined(clips, captions or []))
    if any(has_role("id", [key], reading) and isinstance(value, str) for key, value in document.items()):
        return document
    for key in _WRAPPERS:
        if _holds_objects(inner := document.get(key)) or (
            isinstance(inner, dict) and not _is_record(document, reading)
        ):
            return _unwrapped(inner, reading)
    return document


def _joined(clips: list[Record], captions: list[Record]) -> Iterator[Record]:
    """Each caption with its clip's fields, as in MSR-VTT and COCO. A caption names its clip by id or by number."""
    link = next(iter(named_for("id", captions[0])), "id") if captions else "id"
    described = [{**clip, NUMBER: clip.get("id")} for clip in clips]
    by_link = {text_of(clip.get(link, clip.get("id"))): clip for clip in described}
    if captions and len(by_link) < len(described):  # an id that comes twice may be in two splits, which must be seen
        yield from described
    used = set()
    for caption in captions:
        if clip := by_link.get(name := text_of(caption.get(link))):
            used.add(name)
            yield clip | {key: value for key, value in caption.items() if key not in (link, "id")}
        else:
            yield caption
    yield from (clip for name, clip in by_link.items() if name not in used) if captions else described


def _records(document: Any, path: Path, reading: Reading) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise VidcapError(f"{path} holds {str(document)[:40]!r} where a record of captions should be.")
    if _is_record(document, reading):
        return _by_columns(document) or [document]
    records = []
    for key, value in document.items():
        items = value if _holds_objects(value) else [value]
        # The key gives way to a better name for the clip, such as the record's own `video_id`.
        records += [item | {"id": key} if isinstance(item, dict) else {"id": key, "caption": item} for item in items]
    return records


def _by_columns(document: Record) -> list[Record]:
    """The records of a table that is stored column by column, as pandas writes it. Any other object has none."""
    if not all(isinstance(column, dict | list) for column in document.values()):
        return []
    columns = {name: cells if isinstance(cells, dict) else dict(enumerate(cells)) for name, cells in document.items()}
    rows = dict.fromkeys(row for cells in columns.values() for row in cells)
    return [{name: cells.get(row) for name, cells in columns.items()} for row in rows]


def flat_records(records: list[Any], path: Path, reading: Reading) -> list[tuple[int, Record]]:
    flat = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise VidcapError(f"{path}: record {number} is {str(record)[:40]!r}, not an object.")
        flat += [(number, each) for each in _flattened(record, reading)]
    return flat


def _flattened(record: Record, reading: Reading) -> Iterator[Record]:
    """A record without inner objects, and one for each inner record that has a caption, with the outer one's fields."""
    own: Record = {}
    inner: list[tuple[str, list[Record]]] = []
    for key, value in _dotted(record):
        if not _holds_objects(value):
            own[key] = value
        elif (answers := _answers(value)) is not None:
            own[f"{key} caption" if has_role("caption", record, reading) else "caption"] = answers
        else:
            inner.append((key, value))
    if not inner:
        yield own
        return
    captioned = has_role("caption", own, reading)
    shared = {key: value for key, value in own.items() if not has_role("caption", [key], reading)}
    children = [
        shared | child | {key: own[key] for key in ("id",) if key in own}
        for key, items in inner
        for item in items
        for child in _flattened(item, reading)
        # Beside a record's own caption, other texts are captions only if they are timed or are listed as captions.
        if not captioned
        or (has_role("caption", child, reading) and (plain(key) in _CAPTION_LISTS or names_times(child)))
    ]
    described = [child for child in children if has_role("caption", child, reading)]
    if captioned or not children:
        yield own
    yield from described or children


def _dotted(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _answers(turns: list[Record]) -> list[str] | None:
    """What the assistant says in a conversation, or None if these records are no conversation."""
    if not all({"from", "value"} <= turn.keys() or {"role", "content"} <= turn.keys() for turn in turns):
        return None
    said: Iterator[Any] = (
        turn.get("value", turn.get("content")) for turn in turns if turn.get("from", turn.get("role")) in _ASSISTANTS
    )
    return [" ".join(text_of(part.get("text")) for part in each) if _holds_objects(each) else each for each in said]
