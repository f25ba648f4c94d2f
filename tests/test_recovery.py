"""A run that is killed, or stopped by a full disk, loses nothing. VIDCAP_KILLS sets the number of kills."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import psutil
import pytest
from support import COMMAND, TINY, invoke_json, vidcap, wait_until

from vidcap.errors import VidcapError
from vidcap.local.workspace import open_workspace, workspace_lock
from vidcap.memo import Memo
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import FORMAT, MANIFEST, folder_hash, opened, publishing, write_json

NO_JAVA = {"PATH": ""}
# What a run leaves behind, in order. A moment is one of these plus a delay, so kills spread alike on any machine.
MILESTONES = [
    "params.yaml",
    "demo",
    "state/verdicts.jsonl",
    "outputs/validate",
    "outputs/codebooks",
    "state/features",
    "outputs/extract/resnet",
    "outputs/extract/dt",
    "outputs/corpus",
    "state/checkpoints",
    "outputs/generator/motion",
    "outputs/evaluator",
    "outputs/.draft-ensemble",
    "outputs/ensemble",
    "outputs/.draft-register",
    "mlartifacts/*/artifacts/model",
    "outputs/register",
    "outputs/.draft-promote",
]


@dataclass
class Demo:
    workspace: object

    @property
    def arguments(self):
        return ["run", "--demo", "--recipe", str(TINY), "--workspace", str(self.workspace), "--json"]

    def cached(self):
        return {path: path.stat().st_mtime_ns for path in (self.workspace / "state/features").rglob("[!.]*.npy")}

    def finish(self, unbroken):
        cached = self.cached()
        done = vidcap(*self.arguments, env=os.environ | NO_JAVA)
        expected = json.loads(re.sub(r'"METEOR": [\d.]+', '"METEOR": null', json.dumps(unbroken.result["scores"])))
        assert json.loads(done.stdout)["scores"] == expected
        assert cached.items() <= self.cached().items()  # none was extracted twice
        listed = invoke_json("models", "--workspace", self.workspace)
        assert [(item["version"], item["aliases"]) for item in listed] == [(1, ["champion"])]
        shutil.rmtree(self.workspace)


def moments(count):
    chance = random.Random(0)
    order = chance.sample(MILESTONES, len(MILESTONES))
    return [(order[number % len(order)], round(chance.random() ** 2 * 1.5, 2)) for number in range(count)]


@pytest.mark.parametrize(("milestone", "delay"), moments(int(os.environ.get("VIDCAP_KILLS", 2))))
def test_a_killed_demo_ends_as_an_unbroken_one(tiny_run, tmp_path, milestone, delay):
    demo = Demo(tmp_path / "ws")
    run = subprocess.Popen([*COMMAND, *demo.arguments], env=os.environ | NO_JAVA, start_new_session=True)
    while not any(demo.workspace.glob(milestone)):
        assert run.poll() is None
        time.sleep(0.02)
    time.sleep(delay / 10 if milestone in MILESTONES[-2:] else delay)  # these are moments from the end
    os.killpg(run.pid, signal.SIGKILL)
    assert run.wait() == -signal.SIGKILL
    demo.finish(tiny_run)


def test_a_full_disk_stops_the_run_with_its_cause_and_loses_nothing(tiny_run, tmp_path):
    demo = Demo(tmp_path / "ws")
    for limit in (300_000, 5_000_000):  # past it a write fails, as on a full disk: in MLflow's store, then in the model
        limit_files = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit))
        stopped = vidcap(*demo.arguments, check=False, env=os.environ | NO_JAVA, preexec_fn=limit_files)
        assert stopped.returncode == 1 and "disk is full" in json.loads(stopped.stdout)["error"]
    demo.finish(tiny_run)


def test_a_second_run_waits_its_turn(tmp_path):
    with workspace_lock(open_workspace(tmp_path)):
        second = subprocess.Popen([*COMMAND, *Demo(tmp_path).arguments], stderr=subprocess.PIPE, text=True)
        assert "Another run is using" in second.stderr.readline()
        assert not (tmp_path / "params.yaml").exists()
        second.kill()
        second.communicate()


def test_sigterm_stops_a_run_with_its_stages(tmp_path):
    run = psutil.Popen([*COMMAND, *Demo(tmp_path).arguments], env=os.environ | NO_JAVA)
    wait_until(lambda: len(run.children(recursive=True)) > 1)
    family = run.children(recursive=True)
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family), 5)


@pytest.mark.parametrize("stage", ["codebooks", "extract dt"])
def test_a_clip_that_is_out_of_reach_stops_its_stage_and_is_not_left_out_for_good(tiny_run, tmp_path, stage):
    layout = Layout.of_workspace(tmp_path)
    shutil.copytree(tiny_run.workspace / "demo", layout.demo)
    wiring.start(make_job(demo=True, recipe=str(TINY)), layout, "launch")
    for step in ["validate", "codebooks"][: 1 + (stage != "codebooks")]:
        wiring.run_stage(layout, step)
    (layout.demo / "videos").rename(tmp_path / "away")
    with pytest.raises(VidcapError, match="could not be read just now"):
        wiring.run_stage(layout, *stage.split())
    (tmp_path / "away").rename(layout.demo / "videos")
    wiring.run_stage(layout, *stage.split())
    assert folder_hash(layout.output(*stage.split())) == folder_hash(
        tiny_run.workspace.joinpath("outputs", *stage.split())
    )


def test_runs_that_share_a_volume_fit_the_same_codebooks_once(tiny_run, tmp_path, capsys):
    layouts = [Layout(tmp_path / name, tmp_path / "state", tiny_run.workspace) for name in "abc"]
    for layout in layouts:
        wiring.start(make_job(demo=True, recipe=str(TINY)), layout, "launch")
        shutil.copytree(tiny_run.workspace / "outputs/validate", layout.output("validate"))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda layout: wiring.run_stage(layout, "codebooks"), layouts))
    assert capsys.readouterr().err.count("fitting five") == 1
    assert {folder_hash(layout.output("codebooks")) for layout in layouts} == {
        folder_hash(tiny_run.workspace / "outputs/codebooks")
    }


def test_a_half_written_folder_is_never_taken_for_a_whole_one(tmp_path):
    with publishing(tmp_path / "out", "thing") as draft:
        (draft / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), publishing(tmp_path / "out", "thing") as draft:
        (draft / "file").write_text("new")
        with pytest.raises(VidcapError, match="not a complete"):
            opened(draft, "thing")
        raise KeyboardInterrupt
    assert (opened(tmp_path / "out", "thing") / "file").read_text() == "old"
    write_json(tmp_path / "out" / MANIFEST, {"kind": "thing", "format": FORMAT + 1})
    with pytest.raises(VidcapError, match="newer vidcap"):
        opened(tmp_path / "out", "thing")


def test_a_memo_forgets_only_a_torn_line(tmp_path):
    memo = Memo(path := tmp_path / "memo")
    memo.put("a", 1), memo.put("b", 22)
    path.write_bytes(path.read_bytes()[:-2])
    Memo(path).put("c", 3)
    assert [Memo(path).get(key) for key in "abc"] == [1, None, 3]
