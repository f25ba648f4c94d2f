"""Version the features with DVC, push them to the remote if there is one, and bring them back elsewhere."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import yaml

from vidcap.errors import VidcapError
from vidcap.features.assets import CODEBOOKS, CodebookStore
from vidcap.features.cache import ClipCache
from vidcap.features.table import FeatureTable
from vidcap.progress import say
from vidcap.stages.helpers.dvc_settings import own_settings, without_braces
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import FITTED_ON, POINTERS
from vidcap.storage import files_under, link_or_copy, publishing


def run(layout: Layout, out: Path, features: list[str], remote: str | None) -> None:
    """Write a DVC pointer for the codebooks and for each feature."""
    folders = {name: layout.outputs / name for name in ("codebooks", *(f"extract/{name}" for name in features))}
    pointers = _add(folders, remote, layout.state)
    if remote:
        say(f"Pushed the features to {remote}.")
    with publishing(out, "pointers") as draft:
        POINTERS.write(draft, {"remote": remote, "pointers": pointers})
        for name, pointer in pointers.items():
            _write_pointer(draft, name, pointer)


def check_remote(remote: str | None, state: Path) -> None:
    """Push one small file, so that a remote that will not take the features is found before they are extracted."""
    if remote:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe").write_text("vidcap checks that it can write to this remote.\n")
            _add({"probe": Path(folder)}, remote, state)


def restore(pointers: Mapping[str, Any], remote: str, state: Path, outputs: Path) -> list[str]:
    """Pull a run's features into `outputs`, and cache each clip's, so that a run on those clips extracts nothing."""
    with _repository(remote, state) as (repository, root):
        if outside := [name for name in pointers if not (root / name).resolve().is_relative_to(root.resolve())]:
            raise VidcapError(f"The run's pointer '{outside[0]}' leads out of the workspace.")
        for name, pointer in pointers.items():
            _write_pointer(root, name, pointer)
        repository.pull()
        features = [name for name in pointers if name.startswith("extract/")]
        cache = ClipCache(state)
        for table in (FeatureTable(root / name) for name in features):
            for clip_hash, rows in table.by_hash():
                if table.key and not cache.has(table.key, clip_hash):
                    cache.put(table.key, clip_hash, rows)
        for name, fitted_on in FITTED_ON.load(root / str(FITTED_ON)).items():
            CodebookStore(state).add(root / "codebooks" / name / CODEBOOKS, fitted_on)
        for name in pointers:
            shutil.rmtree(outputs / name, ignore_errors=True)
            (outputs / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(root / name, outputs / name)
    return [name.removeprefix("extract/") for name in features]


def _add(folders: Mapping[str, Path], remote: str | None, state: Path) -> dict[str, Any]:
    with _repository(remote, state) as (repository, root):
        for name, folder in folders.items():
            for file, path in files_under(folder).items():
                link_or_copy(path, root / name / file)
        repository.add([str(root / name) for name in folders], no_commit=not remote)
        if remote:
            repository.push()
        return {name: yaml.safe_load((root / f"{name}.dvc").read_bytes())["outs"][0] for name in folders}


def _write_pointer(root: Path, name: str, pointer: dict[str, Any]) -> None:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / f"{name}.dvc").write_text(yaml.safe_dump({"outs": [pointer | {"path": Path(name).name}]}))


@contextmanager
def _repository(remote: str | None, state: Path) -> Iterator[tuple[Any, Path]]:
    """A DVC repository for one use, so that runs that share a volume never wait for each other's locks."""
    from dvc.repo import Repo

    state.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".dvc-", dir=state))).absolute()
        (root / ".dvc").mkdir()
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(_environment(stack.enter_context(own_settings(root / ".dvc" / "cache"))))
        config: dict[str, Any] = {"core": {"no_scm": True, "site_cache_dir": str(root / ".dvc" / "site")}}
        if remote:
            config["core"]["remote"] = "features"
            url = remote if "://" in remote else str(stack.enter_context(without_braces(Path(remote))))
            endpoint = os.environ.get("AWS_ENDPOINT_URL") if remote.startswith("s3://") else None
            config["remote"] = {"features": {"url": url} | ({"endpointurl": endpoint} if endpoint else {})}
        try:
            with Repo(str(root), config=config) as repository:
                yield repository, root
        except VidcapError:
            raise
        except Exception as error:  # each kind of remote has errors of its own
            if not remote or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise VidcapError(
                f"DVC failed with the remote {remote}: {error}\nCheck its URL and credentials."
            ) from error


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
