"""The copies that a machine keeps of a server's models."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from vidcap.tracking.downloads import downloaded

_OTHER_PROCESS = """
import os, sys
from vidcap.tracking.downloads import downloaded
def download(folder):
    (folder / "weights").write_text("theirs")
    if sys.argv[1] == "killed":
        os._exit(0)
print(downloaded(sys.argv[1], download))
"""


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "vidcap" / "models"


def in_another_process(key):
    return subprocess.check_output([sys.executable, "-c", _OTHER_PROCESS, key], text=True).strip()


def test_the_least_recently_used_go_but_never_one_that_is_loaded(kept):
    loaded = downloaded("loaded", lambda folder: (folder / "weights").write_text("ours"))
    for key in ("killed", "a", "b", "c", "a", "d"):
        in_another_process(key)
    assert {folder.name for folder in kept.iterdir()} == {"loaded", "c", "a", "d"}
    assert (loaded / "weights").read_text() == "ours"
    assert kept.stat().st_mode & 0o077 == 0


def test_a_download_that_was_cut_off_is_made_again_and_only_once():
    in_another_process("killed")
    calls = []

    def download(folder):
        calls.append(list(folder.iterdir()))
        time.sleep(0.2)
        (folder / "weights").write_text("whole")

    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(lambda _: (downloaded("killed", download) / "weights").read_text(), range(3))
    assert list(texts) == ["whole"] * 3 and calls == [[]]


def test_without_a_cache_a_copy_lasts_until_exit(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    folder = Path(in_another_process("a"))
    assert folder.name == "a" and not folder.exists()
