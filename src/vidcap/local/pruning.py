"""Free the disk that a workspace no longer needs."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mlflow import MlflowClient

from vidcap.errors import VidcapError
from vidcap.local.dvc_cache import unused_objects
from vidcap.local.workspace import workspace_lock
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import POINTERS
from vidcap.storage import manifest_of, opened
from vidcap.tracking.downloads import unless_held
from vidcap.tracking.locate import BUNDLE
from vidcap.tracking.relocation import ARTIFACTS
from vidcap.tracking.retention import Stored, stored_versions
from vidcap.tracking.sharing import link, twin_of, weights_in
from vidcap.tracking.store import connected, has_store, named_uri

_COSTLY = {  # in the state folder
    "features": "the per-clip cache",
    "lexicons": "the vocabularies' text embeddings",
    "trials": "the results of sweeps' trials",
}


@dataclass
class Removal:
    what: str
    path: Path
    files: list[Path]
    action: Callable[[], bool]  # False if it must stay after all
    version: Stored | None = None
    size: int = 0  # the bytes that it frees


@dataclass
class Pruning:
    removals: list[Removal] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)  # the reasons

    def carry_out(self) -> None:
        """Leaves in `removals` only what was done."""
        self.removals = [each for each in self.removals if each.action()]

    @property
    def freed_bytes(self) -> int:
        return sum(each.size for each in self.removals)


@contextmanager
def planned(workspace: Path, keep: int, name: str | None, caches: bool) -> Iterator[Pruning]:
    """What can go. While the block lasts, no run starts here and no process loads a version that is to go."""
    if manifest_of(workspace).get("kind") != "workspace":
        raise VidcapError(f"{workspace} is not a vidcap workspace. Name one with --workspace.")
    layout, plan = Layout.of_workspace(opened(workspace, "workspace")), Pruning()
    with workspace_lock(layout), ExitStack() as stack:
        kept: list[Stored] = []
        if has_store(workspace):
            client = stack.enter_context(connected(workspace))
            kept = _plan_versions(plan, client, partial(stored_versions, client, workspace, keep, name), stack)
        _plan_links(plan, layout, kept)
        _plan_caches(plan, layout, kept, caches)
        _measure(plan.removals)
        yield plan


def _plan_versions(
    plan: Pruning, client: MlflowClient, look: Callable[[], list[Stored]], locks: ExitStack
) -> list[Stored]:
    def remove(version: Stored, folder: Path) -> bool:
        """An alias may have moved since the plan was made. The record goes first, so none is left without files."""
        if version not in (now := look()):
            plan.kept[str(version)] = "it changed just now"
            return False
        client.delete_model_version(version.name, str(version.version))
        if not any(each.folder == folder for each in now if each != version):
            shutil.rmtree(folder, ignore_errors=True)
        return True

    kept, free = [], dict[Path, bool]()
    for version in look():
        if (folder := version.folder) and not version.kept_because:
            if folder not in free:
                free[folder] = locks.enter_context(unless_held(folder / BUNDLE))
            if free[folder]:
                action = partial(remove, version, folder)
                plan.removals.append(Removal(str(version), folder, _files(folder), action, version))
                continue
        plan.kept[str(version)] = version.kept_because or "a running process has loaded it"
        kept.append(version)
    return kept


def _plan_links(plan: Pruning, layout: Layout, kept: list[Stored]) -> None:
    """Earlier releases stored each version's weights apart, and so does a plain copy of a workspace."""
    root, originals, pairs = (layout.workspace / ARTIFACTS).resolve(), defaultdict[str, list[Path]](list), {}
    for folder in dict.fromkeys(each.folder for each in kept if each.folder and each.folder.is_relative_to(root)):
        for name, file in weights_in(folder).items():
            if not (twin := twin_of(file, originals[name])):
                originals[name].append(file)
            elif not twin.samefile(file):
                pairs[file] = twin

    def share() -> bool:
        linked = [link(twin, file) for file, twin in pairs.items()]
        return all(linked)

    if pairs:
        plan.removals.append(Removal("further copies of equal weights", root, list(pairs), share))


def _plan_caches(plan: Pruning, layout: Layout, kept: list[Stored], costly: bool) -> None:
    if (layout.state / "running.json").exists():
        plan.kept["checkpoints and caches"] = "the last run did not finish, and will go on from them"
        return
    records = (each.folder.parent / "dvc" / POINTERS.name for each in kept if each.folder)
    pointers = (POINTERS.load(file)["pointers"] for file in records if file.exists())
    wanted = {pointer["md5"] for each in pointers for pointer in each.values()}
    if costly or not named_uri():
        unused = unused_objects(layout.workspace, wanted)
        _plan_deletion(plan, layout, "the outputs of past runs", layout.workspace / ".dvc" / "cache", unused)
    else:
        plan.kept["the outputs of past runs"] = "a server's versions may need them for `restore`; --caches frees them"
    checkpoints = layout.state / "checkpoints"
    _plan_deletion(plan, layout, "checkpoints", checkpoints, sorted(checkpoints.glob("[!.]*")))
    for name, what in _COSTLY.items() if costly else ():
        _plan_deletion(plan, layout, what, layout.state / name, [layout.state / name])


def _plan_deletion(plan: Pruning, layout: Layout, what: str, place: Path, paths: list[Path]) -> None:
    """What a link leads to outside the workspace may be shared with others, and stays."""

    def delete() -> bool:
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        return True

    inside = place.resolve().is_relative_to(layout.workspace.resolve())
    if inside and (files := [file for path in paths for file in _files(path)]):
        plan.removals.append(Removal(what, place, files, delete))


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *path.rglob("*")) if each.is_file() and not each.is_symlink()]


def _measure(removals: list[Removal]) -> None:
    """A file's bytes are freed with the last of its names."""
    gone, counted = Counter[tuple[int, int]](), set[Path]()
    for removal in removals:
        for file in set(removal.files) - counted:
            status = file.stat()
            gone[inode := (status.st_dev, status.st_ino)] += 1
            removal.size += status.st_size if gone[inode] == status.st_nlink else 0
        counted |= set(removal.files)
