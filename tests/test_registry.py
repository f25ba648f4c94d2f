"""Promotion on real MLflow stores. Versions are made of evaluations alone, unless a test needs their model."""

import json
import os
import random
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
from support import invoke, serving
from versions import add, command

from vidcap.storage import file_hash
from vidcap.tracking import promotion
from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.locate import locate
from vidcap.tracking.pairing import compare_with
from vidcap.tracking.registry import Registry, registry
from vidcap.tracking.runs import end_run, open_run
from vidcap.tracking.store import connected

pytestmark = pytest.mark.usefixtures("no_java")


def test_better_is_promoted_and_worse_and_equal_are_refused(models):
    steps = [((), "inconclusive", {"challenger": 1}), (range(10), "better", {"champion": 2, "challenger": 1})]
    steps += [(range(25), "better", {"champion": 3, "challenger": 1})]
    steps += [(range(10), "worse", {"champion": 3, "challenger": 4})]
    steps += [(range(15, 40), "inconclusive", {"champion": 3, "challenger": 5})]
    for right, verdict, aliases in steps:
        version, _ = add(models, right)
        result = command(models, "promote", version, status=int(verdict != "better"))
        assert (result["promoted"], result["verdict"]["verdict"]) == (verdict == "better", verdict)
        assert models.aliases() == aliases
    listed = command(models, "models")
    assert [item["verdict"] for item in listed] == [step[1] for step in steps]
    assert "too small to tell" in listed[-1]["reasons"]


def test_force_records_who_and_why_and_rollback_walks_back(models, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "release-bot")
    versions = [add(models, range(right)) for right in (10, 30, 5)]
    for version in versions:
        promotion.gate(models, *version)
    assert "--reason" in command(models, "promote", 3, "--force", status=1)["error"]
    assert command(models, "promote", "challenger", "--force", "--reason", "shorter captions")["promoted"]
    forced = command(models, "models")[2]["forced"]
    assert (forced["by"], forced["reason"], models.aliases()) == ("release-bot", "shorter captions", {"champion": 3})

    assert [command(models, "rollback")["champion"] for _ in range(2)] == [2, 1]
    assert "no earlier champion" in command(models, "rollback", status=1)["error"]
    promoted, verdict = promotion.gate(models, *versions[1], run_id="a rerun")
    assert not promoted and "was rolled back" in verdict.reasons[0]
    assert command(models, "promote", 2)["promoted"]


def test_a_retry_of_the_promoting_run_gets_the_same_answer(models):
    version = add(models, range(10))
    first = promotion.gate(models, *version, run_id="one")
    assert first[0] and promotion.gate(models, *version, run_id="one") == first
    assert not promotion.gate(models, *version, run_id="another")[0]


def test_clips_that_the_champion_trained_on_are_left_out(models):
    promotion.gate(models, *add(models, range(40), trained=range(40, 100)))
    promoted, verdict = promotion.gate(models, *add(models, range(40, 100), clips=range(20, 100)))
    assert not promoted and (verdict.verdict, verdict.clips) == ("worse", 20)
    assert "was trained on 60 of the 80" in verdict.reasons[-1]
    _, verdict = promotion.gate(models, *add(models, range(40, 100), clips=range(40, 100)))
    assert verdict.verdict == "inconclusive" and "No clip is left" in verdict.reasons[0]


def test_a_champion_that_cannot_be_rescored_stays(models):
    promotion.gate(models, *add(models, range(10)))
    promoted, verdict = promotion.gate(models, *add(models, range(80), clips=range(80)))
    assert not promoted and verdict.verdict == "inconclusive" and "cannot be rescored" in verdict.reasons[0]


def test_the_champion_is_rescored_on_new_videos(tiny_run):
    with registry(tiny_run.workspace, "vidcap") as models:
        champion = Evaluation.of_version(models, 1)
        paths = {clip["id"]: champion.paths[clip["id"]].replace("_val_", "_test_") for clip in champion.val[:12]}
        val = [
            clip | {"hash": file_hash(tiny_run.workspace / paths[clip["id"]]), "label": "new", "caption": "a shape"}
            for clip in champion.val[:12]
        ]
        verdict = compare_with(models, replace(champion, val=val, paths=paths), 1)
    assert verdict.verdict == "worse" and "rescored on 12 clips" in verdict.reasons[-1]
    assert verdict.differences["ROUGE-L"].value < -0.5


def test_compare_shows_settings_scores_and_clips(models):
    add(models, range(10)), add(models, range(30), seed=1)
    result = command(models, "compare", 1, "latest")
    assert result["settings"] == [{"key": "seed", "a": "0", "b": "1"}]
    cider = result["scores"]["CIDEr"]
    assert 0 < cider["low"] < cider["value"] == pytest.approx(cider["b"] - cider["a"])
    assert {int(clip["id"][1:]) for clip in result["changed"]} <= set(range(10, 30)) and len(result["changed"]) == 10
    printed = invoke("compare", 1, 2, "--name", models.name, "--workspace", models.workspace).stdout
    table = printed.partition("95% interval\n")[2].partition("\n\n")[0]
    usual = [metric for metric in ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr") if metric in result["scores"]]
    assert [row.split()[0] for row in table.splitlines()] == usual


def test_a_launch_has_one_run_however_often_it_is_opened(store):
    opened = open_run(store, "it's ${x}", "launch 'a'")
    assert opened == open_run(store, "it's ${x}", "launch 'a'") != open_run(store, "it's ${x}", "b")
    end_run(store, "it's ${x}", "launch 'a'", "FAILED", "why")
    with connected(store) as client:
        assert client.get_run(opened[1]).info.status == "FAILED"


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copyfile(store / "mlflow.db", folder / "mlflow.db")
    store = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder, "--workers", 1]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving([sys.executable, "-m", "mlflow", "server", *store], cwd=folder, env=environment) as url:
        yield url


@pytest.mark.parametrize("last", ["worse", "better", "either", "half"])
@pytest.mark.parametrize("has_champion", [True, False])
def test_of_two_runs_that_finish_at_once_the_better_ends_as_champion(server, tmp_path, monkeypatch, last, has_champion):
    """Both pass the gate against the same champion. Then one is held back until the other has wholly finished.

    With "half", the worse one is held between its two writes: the alias, and the line of champions.
    """
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    both_judged, first_done, half_done = threading.Barrier(2, timeout=120), threading.Event(), threading.Event()

    class Racing(Registry):
        role = None

        def tag(self, version, tags):
            if json.loads(tags.get("vidcap.claim", "{}")).get("open"):
                both_judged.wait()
                assert self.role != last or first_done.wait(120)
                assert (last, self.role) != ("half", "better") or half_done.wait(120)
            super().tag(version, tags)

        def set_alias(self, alias, version):
            super().set_alias(alias, version)
            if (last, self.role) == ("half", "worse"):
                half_done.set()
                assert first_done.wait(120)

    with registry(tmp_path, f"race-{last}-{has_champion}") as models:
        if has_champion:
            promotion.gate(models, *add(models, range(5)))
        contenders = {"better": add(models, range(35)), "worse": add(models, range(20))}

        def race(role):
            racing = Racing(models.client, tmp_path, models.name)
            racing.role = role
            promoted, _ = promotion.gate(racing, *contenders[role])
            first_done.set()
            return promoted

        with ThreadPoolExecutor(2) as pool:
            better_promoted, _ = pool.map(race, contenders)
        assert better_promoted
        assert models.aliases() == {"champion": contenders["better"][0], "challenger": contenders["worse"][0]}
        assert models.champions() == [1] * has_champion + [contenders["better"][0]]


def test_a_servers_model_is_downloaded_once_and_its_alias_is_looked_up_each_time(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def champion():
        folder, version = locate("champion", tmp_path, "kept")
        return (folder / "weights.txt").read_text(), version

    with registry(tmp_path, "kept") as models:

        def upload(version, text):
            models.client.log_text(models.version(version).run_id, text, "model/artifacts/model/weights.txt")

        def register(text):
            upload(version := add(models, ())[0], text)
            models.set_champion([version])

        register("first")
        assert champion() == ("first", 1)
        upload(1, "seen only by a second download")
        assert champion() == ("first", 1)
        register("second")
        assert champion() == ("second", 2)
        models.client.delete_registered_model("kept")
        register("third")  # with the first one's number
        assert champion() == ("third", 1)


class Turns:
    """Lets threads call one client in a seeded order, so that a race plays out the same way each time."""

    def __init__(self, client, players, seed):
        self.client, self.playing, self.waiting = client, set(players), set()
        self.random, self.changed = random.Random(seed), threading.Condition()
        self.eagerness = {}

    def _deal(self):
        if self.playing and self.waiting == self.playing:
            if not self.eagerness or self.random.random() < 0.2:  # so one may stall for several calls
                self.eagerness = {player: self.random.random() ** 3 for player in sorted(self.playing)}
            players = sorted(self.playing)
            self.waiting.remove(*self.random.choices(players, [self.eagerness[player] for player in players]))
            self.changed.notify_all()

    @contextmanager
    def client_of(self, player):
        turns = self

        class Client:
            def __getattr__(self, name):
                with turns.changed:
                    turns.waiting.add(player)
                    turns._deal()
                    assert turns.changed.wait_for(lambda: player not in turns.waiting, 120)
                return getattr(turns.client, name)

        try:
            yield Client()
        finally:
            with self.changed:
                self.playing.remove(player)
                self._deal()


@pytest.mark.parametrize(("runs", "seed"), [*((2, seed) for seed in range(12)), (3, 39), (3, 217), (3, 530)])
def test_in_any_order_of_calls_the_best_wins_and_rollback_skips_those_it_outran(models, runs, seed):
    """With the seeds for three runs, one is judged against a champion that holds the alias only for a moment."""
    promotion.gate(models, *add(models, range(6)))
    rights = random.Random(seed).sample([14, 26, 38], runs)
    contenders = {right: add(models, range(right)) for right in rights}
    turns = Turns(models.client, contenders, seed)

    def race(right):
        with turns.client_of(right) as client:
            return promotion.gate(Registry(client, models.workspace, models.name), *contenders[right])[0]

    with ThreadPoolExecutor(len(rights)) as pool:
        promoted = dict(zip(rights, pool.map(race, rights), strict=True))
    best, _ = contenders[max(rights)]
    assert promoted[max(rights)] and models.champion() == best != models.aliases().get("challenger")
    assert models.version(best).tags["verdict"] == "better"
    line = models.champions()
    assert line[0] == 1 and len(set(line)) == len(line)
    assert json.loads(models.version(best).tags["vidcap.claim"])["over"] == line[-2]
