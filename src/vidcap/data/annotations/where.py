"""The records that `--where` keeps: those that have one of the given values in each of the given columns."""

from dataclasses import replace
from typing import Any

from vidcap.data.annotations.cells import label_name
from vidcap.data.annotations.reading import Reading, typed
from vidcap.data.annotations.table import Table
from vidcap.errors import VidcapError, some


def filtered(table: Table, reading: Reading) -> Table:
    records = table.records
    for name, values in reading.where.items():
        column, kept = table.column(name, "--where"), set(map(label_name, values))
        records = [(number, record) for number, record in records if _label(record.get(column)) in kept]
    return replace(table, records=records)


def check_values(tables: list[Table], reading: Reading) -> None:
    """Refuse a value that no record has, which is most likely a typing error."""
    for name, values in reading.where.items():
        found: dict[str, Any] = {}
        for table in tables:
            column = table.column(name, "--where")
            found |= {_label(record.get(column)): record.get(column) for _, record in table.records}
        if lacking := [value for value in values if label_name(value) not in found]:
            held = some(map(repr, found.values()), 12)
            raise VidcapError(f"{typed('where', name, lacking[0])} keeps no row. That column holds {held}.")


def _label(cell: Any) -> str:
    return label_name("" if cell is None else str(cell))
