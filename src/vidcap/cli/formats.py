"""Captions as CSV, JSON, WebVTT or SRT. Each escapes what its readers would act on."""

import csv
import html
import io
import json
from collections.abc import Callable
from typing import Any

Records = list[dict[str, Any]]


def _as_json(records: Records) -> str:
    return json.dumps(records, indent=2) + "\n"


def _as_csv(records: Records) -> str:
    def cell(value: Any) -> Any:
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        formula = isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{text}" if formula else text  # a spreadsheet would evaluate it

    present = {"video", "caption", "error"}.union(*records)
    columns = [name for name in ("video", "start", "end", "caption", "error", "candidates") if name in present]
    table = io.StringIO()
    csv.writer(table).writerows([columns, *([cell(record.get(name, "")) for name in columns] for record in records)])
    return table.getvalue()


def _cues(records: Records, point: str, escape: Callable[[str], str]) -> str:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"

    timed = (record for record in records if "caption" in record)
    return "".join(
        f"{number}\n{clock(record['start'])} --> {clock(record['end'])}\n{escape(record['caption'])}\n\n"
        for number, record in enumerate(timed, 1)
    )


FORMATS: dict[str, Callable[[Records], str]] = {
    "json": _as_json,
    "csv": _as_csv,
    "vtt": lambda records: "WEBVTT\n\n" + _cues(records, ".", lambda text: html.escape(text, quote=False)),
    # SRT has no escapes, so the brackets of a would-be tag become look-alikes.
    "srt": lambda records: _cues(records, ",", lambda text: text.replace("<", "\u2039").replace(">", "\u203a")),
}
