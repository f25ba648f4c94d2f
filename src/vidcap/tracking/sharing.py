"""Store equal weights once, as hard links between the versions' folders.

Each folder stays a whole MLflow model, so any version can be deleted, and the store can be copied or moved.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from vidcap.storage import files_under, replacing
from vidcap.tracking.relocation import local_path

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL = "model"  # among a run's artifacts


def log_model(client: "MlflowClient", run_id: str, package: Path) -> None:
    """Store an MLflow model with a run. The package is used up."""
    if artifacts := local_path(client.get_run(run_id).info.artifact_uri):
        earlier = sorted(artifacts.parents[1].glob(f"*/{artifacts.name}/{MODEL}"))
        for name, file in weights_in(package).items():
            twin, target = twin_of(file, (folder / name for folder in earlier)), artifacts / MODEL / name
            if not (twin and link(twin, target)):
                # A copy, since the package's file may be a link to one that its owner rewrites.
                with replacing(target, "weights") as draft:
                    draft.unlink(missing_ok=True)
                    shutil.copyfile(file, draft)
            file.unlink()  # or MLflow would write through the link, into the other versions
    client.log_artifacts(run_id, str(package), MODEL)


def weights_in(folder: Path) -> dict[str, Path]:
    return {name: path for name, path in files_under(folder).items() if name.endswith(".safetensors")}


def twin_of(file: Path, others: Iterable[Path]) -> Path | None:
    """The first of the others that has the file's bytes."""
    compared = set()
    for other in others:
        with suppress(OSError):
            if (inode := other.stat().st_ino) not in compared:
                compared.add(inode)
                if other.samefile(file) or filecmp.cmp(file, other, shallow=False):
                    return other
    return None


def link(source: Path, target: Path) -> bool:
    """Make the target another name of the source, in one step. False where the file system does not allow it."""
    try:
        with replacing(target) as draft:
            os.link(source, draft)
    except OSError:
        return False
    return True
