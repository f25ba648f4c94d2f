"""Caption videos that arrive as bytes. Nothing in a request is ever taken for a path or a URL."""

import base64
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vidcap.bundle import column_of
from vidcap.captioner import Captioner
from vidcap.errors import ClipError

DEFAULT_MAX_MIB = 256


def _array(row: Mapping[str, Any], feature: str) -> Any:
    return row.get(column_of(feature))


def max_upload_bytes() -> int:
    return int(float(os.environ.get("VIDCAP_MAX_UPLOAD_MIB") or DEFAULT_MAX_MIB) * 2**20)


def video_bytes(value: Any) -> bytes | None:
    """MLflow decodes base64 only in some forms of request, and hands on the others as text or as that text's bytes."""
    if isinstance(value, str | bytes) and value.isascii():
        with suppress(ValueError):  # no video is itself valid base64
            return base64.b64decode(value[:0].join(value.splitlines()), validate=True)  # type: ignore[arg-type]
    return value if isinstance(value, bytes) else None


def caption_rows(captioner: Captioner, rows: Sequence[Mapping[str, Any]], max_bytes: int) -> list[dict[str, Any]]:
    """A row holds a `video`, an optional `category`, and an array for each precomputed feature of the model.

    The video is bytes or base64, or the `Path` of a file in which the server has saved it.
    """
    rows = [
        row if isinstance(row.get("video"), Path) else {**row, "video": video_bytes(row.get("video"))} for row in rows
    ]
    refusals = [_refusal(captioner, row, max_bytes) for row in rows]
    good = [row for row, refusal in zip(rows, refusals, strict=True) if not refusal]
    with tempfile.TemporaryDirectory(prefix="vidcap-upload-") as folder:
        videos = [_as_file(row["video"], Path(folder, str(at))) for at, row in enumerate(good) if captioner.needs_video]
        categories = [row.get("category") if isinstance(row.get("category"), str | int) else None for row in good]
        features = {name: [_nested(_array(row, name)) for row in good] for name in captioner.precomputed}
        outcomes = iter(list(captioner.explain(videos, categories, features)))
    answers = []
    for refusal in refusals:
        outcome = ClipError(refusal) if refusal else next(outcomes)
        answer: dict[str, Any] = {"caption": None, "error": None, "version": captioner.version, "confidence": None}
        if isinstance(outcome, ClipError):
            answers.append(answer | {"error": str(outcome)})
        else:
            answers.append(answer | {"caption": outcome.caption, "confidence": outcome.confidence})
    return answers


def _refusal(captioner: Captioner, row: Mapping[str, Any], max_bytes: int) -> str | None:
    for name in captioner.precomputed:
        if not isinstance(_array(row, name), list | np.ndarray):
            return f"this model was trained on precomputed features, so it needs the array '{column_of(name)}'"
    if captioner.needs_video and row["video"] is None:
        return "'video' must hold the video's bytes, as base64 in JSON"
    if captioner.needs_video and isinstance(row["video"], bytes) and len(row["video"]) > max_bytes:
        return f"the video is past the limit of {max_bytes / 2**20:g} MiB"
    return None


def _as_file(video: bytes | Path, spare: Path) -> Path:
    if isinstance(video, Path):
        return video
    spare.write_bytes(video)
    return spare


def _nested(array: Any) -> Any:
    return list(array) if isinstance(array, np.ndarray) and array.dtype == object else array
