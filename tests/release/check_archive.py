"""An archive under real kills, and under kfp.local."""

import json
import random
import subprocess
import sys
import time

import pytest
from archives import VIDEO_MODEL, shapes, table_of
from support import kill_tree, vidcap, wait_until

from vidcap.archive.reading import read_rows

BATCH = 32

# The command, with a line in a file for each clip whose captioning begins.
_COUNTING = """
import sys
from vidcap.captioner import Captioner
from vidcap.cli import main
explain, log = Captioner._explain, open(sys.argv.pop(1), "a", buffering=1)
def counted(self, clips, *rest):
    log.write("".join(f"{clip}\\n" for clip in clips))
    return explain(self, clips, *rest)
Captioner._explain = counted
main()
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_killed_ten_times_it_ends_with_the_file_of_an_unbroken_run(tmp_path, form):
    clips = shapes(tmp_path / "clips", [f"{number:03}.mp4" for number in range(400)])
    arguments = ["caption", clips, "--model", VIDEO_MODEL, "--out"]
    vidcap(*arguments, whole := tmp_path / f"whole.{form}")
    out, log, moments, begun = tmp_path / "out" / f"out.{form}", tmp_path / "log", random.Random(form), set()
    for reached in [*sorted(moments.sample(range(1, 400 - 2 * BATCH), 10)), None]:
        log.write_text("")
        process = subprocess.Popen([sys.executable, "-c", _COUNTING, *map(str, [log, *arguments, out])])
        if reached:
            wait_until(lambda: log.read_text() and len(begun | set(log.read_text().split())) >= reached, 300)  # noqa: B023
            time.sleep(moments.uniform(0, 1))
            assert process.poll() is None
            kill_tree(process)
        else:
            assert process.wait() == 0
        now = set(log.read_text().split())
        print(f"began {len(now)} clips, {len(now & begun)} of them again")
        assert len(now & begun) <= BATCH
        begun |= now
        assert not out.exists() or list(read_rows(out, form))  # it is never half written
    assert out.read_bytes() == whole.read_bytes() and list(out.parent.iterdir()) == [out]


_ON_KFP = """
import json, sys
from kfp import components, local
from vidcap.pipelines.captioning import compile_captioning
from vidcap.pipelines.cluster import load_cluster
volume, parameters = sys.argv[1:]
local.init(local.SubprocessRunner(use_venv=False), pipeline_root=f"{volume}/artifacts")
components.load_component_from_text(compile_captioning(load_cluster(mount=volume)))(**json.loads(parameters))
"""


def test_one_shard_and_four_write_the_table_of_one_machine(tiny_run, tmp_path):
    clips = shapes(tmp_path / "clips", [f"{number % 3}/{number}.mp4" for number in range(45)])
    (clips / "broken.mp4").touch()
    vidcap("caption", clips, "--out", local := tmp_path / "local.csv", "--workspace", tiny_run.workspace, check=False)
    for name in ("mlflow.db", "manifest.json", "mlartifacts"):
        subprocess.run(["cp", "-a", tiny_run.workspace / name, tmp_path], check=True)
    for shards in (1, 4):
        parameters = {"videos": str(clips), "out": str(out := tmp_path / f"{shards}.csv"), "shards": shards}
        subprocess.run([sys.executable, "-c", _ON_KFP, tmp_path, json.dumps(parameters)], cwd=tmp_path, check=True)
        assert out.read_bytes() == local.read_bytes()
    assert len(table_of(local)) == 46 and {row["version"] for row in table_of(local)} == {"1"}
    assert not list((tmp_path / "runs").iterdir())
