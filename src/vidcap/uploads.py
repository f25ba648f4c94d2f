"""Caption videos that arrive as bytes. Nothing in a request is ever taken for a path or a URL."""

import os
import tempfile
from collections.abc import Mapping, Sequence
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


def caption_rows(captioner: Captioner, rows: Sequence[Mapping[str, Any]], max_bytes: int) -> list[dict[str, Any]]:
    """A row holds `video` bytes, an optional `category`, and an array for each precomputed feature of the model."""
    refusals = [_refusal(captioner, row, max_bytes) for row in rows]
    good = [row for row, refusal in zip(rows, refusals, strict=True) if not refusal]
    with tempfile.TemporaryDirectory(prefix="vidcap-upload-") as folder:
        videos = [Path(folder, str(index)) for index in range(len(good)) if captioner.needs_video]
        for path, row in zip(videos, good, strict=False):
            path.write_bytes(row["video"])
        categories = [row.get("category") if isinstance(row.get("category"), str | int) else None for row in good]
        features = {name: [_nested(_array(row, name)) for row in good] for name in captioner.precomputed}
        outcomes = iter(list(captioner.explain(videos, categories, features)))
    answers = []
    for refusal in refusals:
        outcome = ClipError(refusal) if refusal else next(outcomes)
        caption, error = (None, str(outcome)) if isinstance(outcome, ClipError) else (outcome.caption, None)
        answers.append({"caption": caption, "error": error, "version": captioner.version})
    return answers


def _refusal(captioner: Captioner, row: Mapping[str, Any], max_bytes: int) -> str | None:
    for name in captioner.precomputed:
        if not isinstance(_array(row, name), list | np.ndarray):
            return f"this model was trained on precomputed features, so it needs the array '{column_of(name)}'"
    if captioner.needs_video and not isinstance(row.get("video"), bytes):
        return "'video' must hold the video's bytes, as base64 in JSON"
    if captioner.needs_video and len(row["video"]) > max_bytes:
        return f"the video is past the limit of {max_bytes / 2**20:g} MiB"
    return None


def _nested(array: Any) -> Any:
    return list(array) if isinstance(array, np.ndarray) and array.dtype == object else array
