"""A table's records as rows of one caption each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vidcap.data.annotations.cells import CellError, captions_in, joint_of, text_of
from vidcap.data.annotations.columns import Columns
from vidcap.data.annotations.names import plain
from vidcap.data.annotations.spans import Span
from vidcap.data.annotations.table import NUMBER, Record, Table
from vidcap.errors import VidcapError


class Row(NamedTuple):
    """What a record says about a clip. All but the id may be empty."""

    id: str
    span: Span | None
    caption: str
    split: str
    category: str
    language: str
    number: str  # by which COCO-style predictions name the clip


def read_rows(table: Table, columns: Columns) -> Iterator[Row]:
    joints = {name: joint_of(table.sample(name), plural=plain(name).endswith("s")) for name in columns.captions}
    roles = (columns.ids, columns.splits, columns.categories, columns.languages, [NUMBER])
    for number, record in table.records:
        try:
            clip, *labels = (_first(record, names) for names in roles)
            cells = [captions_in(record[name], joint) for name, joint in joints.items() if name in record]
            if not clip:
                if any(labels) or any(map(any, cells)):
                    raise CellError("the clip id is empty. Give it on every row.")
                continue
            spans = columns.spans.read(record) if columns.spans else []
            pairs = [pair for captions in cells for pair in _with_spans(captions, spans) if pair[1]]
            for span, caption in pairs or [(span, "") for span in spans] or [(None, "")]:
                yield Row(clip, span, caption, *labels)
        except CellError as error:
            raise VidcapError(f"{table}, {table.unit} {number}: {error}") from error


def _first(record: Record, names: list[str]) -> str:
    for name in names:
        if name in record:
            return text_of(record[name])
    return ""


def _with_spans(captions: list[Any], spans: list[Span]) -> Iterator[tuple[Span | None, str]]:
    """Several spans go with a list of captions item by item, or all with one caption."""
    if len(spans) > 1 and len(captions) > 1 and len(captions) != len(spans):
        raise CellError(f"it has {len(spans)} spans and {len(captions)} captions. Give one caption for each span.")
    count = max(len(spans), len(captions)) if captions else 0
    for at in range(count):
        item = captions[at % len(captions)]
        for caption in item if isinstance(item, list) else [item]:
            yield spans[at % len(spans)] if spans else None, text_of(caption)
