"""Weights that versions share, `prune` and `export`."""

import json
import shutil

import pytest
import yaml
from support import ROOT, invoke, invoke_json
from versions import add, command

from vidcap import Captioner
from vidcap.local.pruning import planned
from vidcap.local.workspace import open_workspace
from vidcap.storage import files_under, folder_hash
from vidcap.tracking.downloads import release
from vidcap.tracking.locate import BUNDLE, fetch
from vidcap.tracking.registry import registry
from vidcap.tracking.relocation import local_path
from vidcap.tracking.sharing import log_model

STORED = ROOT / "tests/stored/format1/model"
BACKBONE, SIZE = BUNDLE / "assets/abc/model.safetensors", 10**6
CLIP = {"who": [[[1.0] * 8]], "what": [[[1.0] * 6]]}


@pytest.fixture
def models(store, tmp_path):
    """A workspace of its own, since `prune` looks at every registered model."""
    open_workspace(workspace := tmp_path / "work space")
    with registry(store, "vidcap") as empty:
        assert not empty.versions()
    shutil.copy(store / "mlflow.db", workspace)
    with registry(workspace, "vidcap") as opened:
        yield opened


def folder_of(models, version):
    return local_path(models.version(version).source)


def store_model(models, run_id, backbone):
    shutil.copytree(STORED, (package := models.workspace / "package") / BUNDLE)
    (package / BACKBONE).parent.mkdir(parents=True)
    (package / BACKBONE).write_bytes(backbone * SIZE)
    log_model(models.client, run_id, package)
    shutil.rmtree(package)


def add_versions(models, *backbones):
    for backbone in backbones:
        run_id = models.version(add(models, range(20))[0]).run_id
        store_model(models, run_id, backbone)
        models.client.set_terminated(run_id)


def disk(folder):
    return sum({(status := path.stat()).st_ino: status.st_size for path in files_under(folder).values()}.values())


def prune(workspace, *options):
    return invoke_json("prune", "--workspace", workspace, *options)


def test_equal_weights_are_stored_once_and_a_retry_never_writes_through_a_link(models):
    add_versions(models, b"a", b"a", b"b")
    first, second, third = (folder_of(models, version) / BACKBONE for version in (1, 2, 3))
    assert first.samefile(second) and third.read_bytes() == b"b" * SIZE
    store_model(models, models.version(2).run_id, b"c")
    assert (first.read_bytes(), second.read_bytes()) == (b"a" * SIZE, b"c" * SIZE)


def test_prune_keeps_what_is_needed_and_frees_what_it_said(models):
    add_versions(models, b"a", b"a", b"a", b"b", b"a", b"c", b"d", b"e", b"a", b"a")
    for version in (1, 2, 3):
        command(models, "promote", version, "--force", "--reason", "test")
    command(models, "rollback")
    models.set_alias("mine", 5)
    models.client.create_registered_model("another")
    models.client.create_model_version("another", models.version(6).source)
    models.client.update_run(models.version(7).run_id, "RUNNING")
    loaded, before = fetch(models, 8), disk(models.workspace / "mlartifacts")

    shown = prune(models.workspace, "--dry-run")
    assert len(models.versions()) == 10 and disk(models.workspace / "mlartifacts") == before
    done = prune(models.workspace)
    assert [each["version"] for each in done["removed"]] == [4, 9] and done["removed"] == shown["removed"]
    assert SIZE < done["freed_bytes"] == before - disk(models.workspace / "mlartifacts") < 2 * SIZE
    assert list(models.versions()) == [1, 2, 3, 5, 6, 7, 8, 10]
    assert command(models, "rollback")["champion"] == 1

    release(loaded)
    assert "version 8 of 'vidcap'" in invoke("prune", "--workspace", models.workspace).stdout.partition("remove")[2]
    for version in models.versions():
        assert Captioner.load(version, models.workspace).caption(features=CLIP)


def test_a_version_that_gets_an_alias_while_the_user_is_asked_stays(models):
    add_versions(models, b"a", b"b")
    with planned(models.workspace, 1, None, False) as plan:
        assert len(plan.removals) == 1
        models.set_alias("mine", 1)
        plan.carry_out()
    assert not plan.freed_bytes and (folder_of(models, 1) / BACKBONE).exists()


def test_a_copy_of_a_workspace_stands_alone_and_is_made_small_again(models, tmp_path):
    add_versions(models, b"a", b"a", b"a")
    models.set_alias("mine", 2)
    copy, original = shutil.copytree(models.workspace, tmp_path / "copy"), folder_hash(models.workspace / "mlartifacts")
    assert prune(copy)["freed_bytes"] > 2 * SIZE > disk(copy / "mlartifacts")
    assert folder_hash(models.workspace / "mlartifacts") == original
    shutil.rmtree(models.workspace)
    assert Captioner.load("mine", copy).caption(features=CLIP)


def test_caches_go_unless_a_run_or_a_kept_version_needs_them(models, tmp_path):
    add_versions(models, b"a")
    workspace, pointers = models.workspace, {"pointers": {"extract/clip": {"md5": "bb1.dir"}}}
    models.client.log_dict(models.version(1).run_id, pointers, "dvc/pointers.json")
    (workspace / "dvc.lock").write_text(yaml.safe_dump({"stages": {"corpus": {"outs": [{"md5": "aa1"}]}}}))
    objects = {"aa/1": "", "bb/1.dir": json.dumps([{"md5": "bb2"}]), "bb/2": "", "cc/1": "old"}
    files = {f".dvc/cache/files/md5/{name}": text for name, text in objects.items()}
    files |= {"state/checkpoints/a": "a", "state/features/v1/a": "a", "state/running.json": "[]", "../shared/a": "a"}
    files["state/trials/a/captions.json"] = "[]"
    for name, text in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)
    (workspace / "state/lexicons").symlink_to(tmp_path / "shared")

    def gone():
        return [name for name in files if not (workspace / name).exists() and name != "state/running.json"]

    assert not prune(workspace, "--caches")["removed"] and not gone()
    (workspace / "state/running.json").unlink()
    assert prune(workspace)["freed_bytes"] == 4 and gone() == [".dvc/cache/files/md5/cc/1", "state/checkpoints/a"]
    assert prune(workspace, "--caches")["freed_bytes"] == 3
    assert gone()[2:] == ["state/features/v1/a", "state/trials/a/captions.json"]


def test_prune_refuses_a_folder_that_is_no_workspace(tmp_path):
    assert "not a vidcap workspace" in invoke_json("prune", "--workspace", tmp_path, status=1)["error"]
    assert not list(tmp_path.iterdir())


def test_an_exported_model_is_a_copy_in_its_own_format_and_replaces_nothing(models, tmp_path):
    add_versions(models, b"a")
    assert command(models, "export", out := tmp_path / "new" / "model", "--model", 1)["version"] == 1
    assert folder_hash(out) == folder_hash(folder_of(models, 1) / BUNDLE)
    assert all(path.stat().st_nlink == 1 for path in files_under(out).values())
    assert "exists" in command(models, "export", out, "--model", 1, status=1)["error"]
    shutil.rmtree(models.workspace)
    assert Captioner.load(out).caption(features=CLIP)
