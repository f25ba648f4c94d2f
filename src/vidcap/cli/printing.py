"""Tables for the terminal."""

from collections.abc import Iterable, Sequence

import click

from vidcap.errors import printable


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        click.secho(text, bold=number == 0)
