"""Make a workspace's MLflow store whole by itself after the workspace was copied or moved.

MLflow stores each artifact's absolute URI and has no call that changes one, so this edits its tables.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vidcap.progress import say

ARTIFACTS = "mlartifacts"

_URI_COLUMNS = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


def local_path(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return Path(unquote(parts.path)) if parts.scheme in ("", "file") else None


def relocate(database: Path, first_location: str) -> None:
    """Point the store at the artifacts beside it, unless it was made here.

    `first_location` is that of experiment 0, which MLflow makes along with the store, in ARTIFACTS/0.
    """
    here, home = database.absolute().with_name(ARTIFACTS), local_path(first_location)
    if not home or home.parent.name != ARTIFACTS or home.parent.resolve() == here.resolve():
        return
    say(f"This workspace was copied or moved from {home.parents[1]}. Its runs now use the files in {here}.")
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        roots = {uri.removesuffix("/0") for (uri,) in connection.execute("SELECT artifact_location FROM experiments")}
        for root in (root for root in roots if root.startswith("file:") and root.endswith(f"/{ARTIFACTS}")):
            _bring_strays(connection, root, here)
            for table, columns in _URI_COLUMNS.items():
                for column in columns:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": root, "new": here.as_uri()},
                    )


def _bring_strays(connection: sqlite3.Connection, root: str, here: Path) -> None:
    """In format 1, a copy of a workspace wrote its new runs' files into the original."""
    for (uri,) in connection.execute("SELECT artifact_uri FROM runs").fetchall():
        if uri.startswith(f"{root}/") and (source := local_path(uri)) and source.is_dir():
            target = here / unquote(uri.removeprefix(f"{root}/"))
            if not target.exists():
                shutil.copytree(source, target.with_name(".draft"), dirs_exist_ok=True).rename(target)
