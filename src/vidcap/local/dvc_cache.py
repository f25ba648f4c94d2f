"""The files in a workspace's DVC cache that nothing in use refers to."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from vidcap.storage import read_json


def unused_objects(workspace: Path, wanted: Iterable[str]) -> list[Path]:
    """All but the last run's outputs and the `wanted` hashes. DVC reruns a stage whose outputs it no longer has."""
    root, lock = workspace / ".dvc" / "cache" / "files" / "md5", workspace / "dvc.lock"
    if not lock.exists() or not root.resolve().is_relative_to(workspace.resolve()):
        return []
    stages = yaml.safe_load(lock.read_bytes())["stages"].values()
    used = {*wanted, *(output["md5"] for stage in stages for output in stage.get("outs", ()))}
    objects = {path.parent.name + path.name: path for path in sorted(root.glob("??/*"))}
    for listing in [content for content in used if content.endswith(".dir") and content in objects]:
        used |= {entry["md5"] for entry in read_json(objects[listing])}
    # Listings go first, so that a folder is never taken for whole when some of its files are gone.
    unused = sorted(objects.keys() - used, key=lambda content: (not content.endswith(".dir"), content))
    return [objects[content] for content in unused]
