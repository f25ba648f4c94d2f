"""The files that a feature needs beside its settings: pretrained weights, or codebooks fitted on the training clips."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from vidcap.storage import FORMAT, file_hash, read_json, replacing, write_json

CODEBOOKS = "codebooks.safetensors"


@dataclass(frozen=True)
class Assets:
    folder: Path
    hash: str
    revision: str | None = None  # the hub's commit, if that is where the files came from
    format: int = FORMAT  # of the model that holds them


class CodebookStore:
    """Codebooks by content hash, and which of them each set of clips and settings gave."""

    def __init__(self, state: Path) -> None:
        self.root = state / "codebooks"

    def add(self, file: Path, fitted_on: str | None = None) -> Assets:
        content = file_hash(file)
        with replacing(self.root / content / CODEBOOKS) as draft:
            shutil.copyfile(file, draft)
        if fitted_on:
            write_json(self.root / f"{fitted_on}.json", content)
        return Assets(self.root / content, content)

    def find(self, fitted_on: str) -> Assets | None:
        record = self.root / f"{fitted_on}.json"
        return Assets(self.root / read_json(record), read_json(record)) if record.exists() else None
