"""Tables and examples for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

from vidcap.errors import printable

_EXAMPLES = 4


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        click.secho(text, bold=number == 0)


def print_examples(clips: Sequence[dict[str, Any]]) -> None:
    """A few validation clips, taken evenly and not for their scores, each with a caption that it was given."""
    click.secho("\nValidation captions", bold=True)
    for clip in clips[:: max(1, len(clips) // _EXAMPLES)][:_EXAMPLES]:
        lines = (clip["id"], f"  model:     {clip['caption']}", f"  reference: {clip['references'][0]}")
        click.echo("\n".join(map(printable, lines)))
