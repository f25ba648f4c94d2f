"""`--out` never costs a user a file."""

import json
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, array_data, invoke, write_video

from vidcap.cli.output import Output
from vidcap.errors import VidcapError


@pytest.fixture(autouse=True)
def _own_record(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def caption(tmp_path):
    arrays = array_data(tmp_path, 4)[2:]
    model = ROOT / "tests/stored/format1/model"
    return lambda *options, status=0: invoke("caption", *arrays, "--model", model, *options, status=status)


@pytest.mark.parametrize(
    "command", ["caption a.mp4 --format csv", "trajectories a.mp4", "extract a.mp4 --feature clip", "compile --demo"]
)
def test_no_command_replaces_a_file_that_it_did_not_write(tmp_path, command):
    before = write_video(tmp_path / "a.mp4").read_bytes()
    assert "add --overwrite" in invoke(*command.split(), "--out", "a.mp4", status=1).stderr
    assert (tmp_path / "a.mp4").read_bytes() == before
    assert "not a folder that you can write to" in invoke(*command.split(), "--out", "a.mp4/b", status=1).stderr
    assert not (tmp_path / "workspace").exists()


def test_a_command_replaces_its_own_file_until_that_is_edited(caption, tmp_path):
    caption("--out", out := tmp_path / "out.csv")
    out.chmod(0o600)
    caption("--out", "out.csv", "--explain")
    assert "candidates" in out.read_text() and stat.S_IMODE(out.stat().st_mode) == 0o600
    out.write_text(edited := out.read_text() + "a correction\n")
    caption("--out", out, status=1)
    assert out.read_text() == edited
    caption("--out", out, "--overwrite")
    assert "a correction" not in out.read_text()


def test_a_pipe_or_a_link_is_written_through(caption, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(subprocess.check_output, ["cat", pipe], text=True, timeout=120)
        caption("--out", pipe, "--format", "json")
    assert pipe.is_fifo() and len(json.loads(received.result())) == 4
    (link := tmp_path / "link.json").symlink_to("target.json")
    caption("--out", link)
    assert link.is_symlink() and (tmp_path / "target.json").read_text() == received.result()


def test_a_file_that_appears_during_the_work_is_kept_and_so_is_the_result(tmp_path):
    output = Output(out := tmp_path / "out.csv", "caption", overwrite=False)
    with pytest.raises(VidcapError, match="The result is in"), output.writing() as draft:
        draft.write_text("result")
        out.write_text("the user's")
    assert sorted(path.read_text() for path in tmp_path.glob("*.csv")) == ["result", "the user's"]
