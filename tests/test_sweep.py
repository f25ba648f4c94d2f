"""A sweep: its space, its choice of settings and clips, its verdict on noise, and both engines."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from kubeflow import stand_in
from mlflow import MlflowClient
from scipy.stats import ttest_ind
from support import COMMAND, ROOT, array_data, invoke, invoke_json, kill_tree, vidcap

from vidcap.errors import VidcapError
from vidcap.recipes.job import make_job
from vidcap.storage import read_json
from vidcap.sweeps.folds import judged_in, make_folds
from vidcap.sweeps.noise import leads
from vidcap.sweeps.sampling import settings_of
from vidcap.sweeps.space import make_search
from vidcap.tracking.store import tracking_uri

RECIPE = {
    "extends": str(ROOT / "tests/arrays.yaml"),
    "generators": {"subject": None, "both": {"self_critical": False}},
    "training": {"max_epochs": 6, "rate": 0.015},
    "evaluator": {"training": {"max_epochs": 2}},
}
SPACE = "training.rate: [0, 0.02, 1.0e+37]"  # it learns nothing, it learns, it diverges
AMOUNTS = {"trials": 3, "seeds": 2, "parallel": 2}


def search_of(folder, text, **amounts):
    (space := folder / "space.yaml").write_text(text)
    return make_search(make_job(demo=True), space, **{"trials": 24} | amounts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must map settings"),
        ("training.rat: [1]", "Unknown setting 'training.rat'"),
        ("training.rate: 0.1", "Give a list of values"),
        ("training.rate: {low: 0, high: 1, log: true}", "a low above 0"),
        ("training.batch: {low: 9, high: 2}", "from a number up to another"),
        ("training.batch: {low: 2, high: 9, step: 0.5}", "whole if the setting is"),
        ("training.dropout: {low: 0, high: 1}", "from 0 to 0.95"),
        ("features.resnet.frames: [1, 2]", "share their features"),
        ("seed: [1, 2]", "cannot be searched"),
        ("generators.motion: [null]", "adds or removes a generator"),
    ],
)
def test_a_mistake_in_the_space_is_named_before_any_work(tmp_path, text, cause):
    (space := tmp_path / "space.yaml").write_text(text)
    assert cause in invoke_json("sweep", "--demo", "--space", space, "--workspace", tmp_path / "ws", status=1)["error"]
    assert not (tmp_path / "ws").exists()


def test_a_parent_that_has_learnt_the_judged_clips_is_refused(tmp_path):
    options = ["--space", tmp_path / "space.yaml", "--workspace", tmp_path / "ws", "--start-from", "champion"]
    assert "Leave out --start-from" in invoke_json("sweep", "--demo", *options, status=1)["error"]


def test_later_rounds_learn_from_earlier_ones_only(tmp_path):
    search = search_of(tmp_path, "training.rate: {low: 1e-5, high: 1, log: true}\ntraining.batch: {low: 1, high: 4}")

    def rates(sign):
        found = []
        for number in range(search.trials):
            earlier = found[: number - number % search.parallel]  # asking for any other is an IndexError
            settings = settings_of(number, search, 0, lambda at, earlier=earlier: sign * np.log(earlier[at]))
            assert type(settings["training.batch"]) is int and 1e-5 <= settings["training.rate"] <= 1
            found.append(settings["training.rate"])
        return found

    up, down = rates(1), rates(-1)
    assert up[:8] == down[:8] and np.median(up[8:]) > 30 * np.median(down[8:])


def test_no_settings_are_tried_twice_while_others_are_left(tmp_path):
    search = search_of(tmp_path, "pool.beam: [1, 2, 3, 4, 5, 6]\nevaluator.widths: [[2], [2, 3]]", trials=13)
    tried = [json.dumps(settings_of(number, search, 0, lambda at: at)) for number in range(13)]
    assert len(set(tried[:12])) == 12 == len(set(tried))


def test_folds_judge_each_clip_once_and_keep_a_videos_spans_together():
    videos = {f"{video}@{span}": str(video) for video in range(20) for span in range(3)}
    folds = make_folds(videos, 4, 0)
    assert sorted(clip for fold in folds for clip in judged_in(fold)) == sorted(videos)
    for fold in folds:
        assert set(fold.values()) == {"train", "val", "test"}
        assert len({(videos[clip], role) for clip, role in fold.items()}) == 20
    with pytest.raises(VidcapError, match="only 4 clips"):
        make_folds({video: video for video in videos.values()}, 1, 0)


def test_a_lead_counts_as_a_t_test_would_count_it():
    scores = np.random.default_rng(0).normal([[0.33], [0.3]], 0.02, (100, 2, 3))
    ours = [leads({"winner": winner, "recipe": rival})["recipe"]["larger_than_noise"] for winner, rival in scores]
    assert ours == [ttest_ind(*both, alternative="greater").pvalue < 0.05 for both in scores] and 20 < sum(ours) < 80


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep that was killed in its third trial, and given again."""
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    (folder / "space.yaml").write_text(SPACE)
    options = [*array_data(folder, 120), "--recipe", folder / "recipe.yaml", "--space", folder / "space.yaml"]
    options += [*(f"--{name}={count}" for name, count in AMOUNTS.items()), "--workspace", folder / "ws", "--json"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # without Java, which is slow to start
        with subprocess.Popen([*COMMAND, "sweep", *options], stderr=subprocess.PIPE, text=True) as first:
            assert any(line.startswith("Trial 3 of 3") for line in first.stderr)
            kill_tree(first)
        done = vidcap("sweep", *options)
    return SimpleNamespace(folder=folder, workspace=folder / "ws", log=done.stderr, result=json.loads(done.stdout))


def test_the_best_trial_wins_and_a_failed_one_does_not_stop_the_others(swept):
    trials = {trial["settings"]["training.rate"]: trial for trial in swept.result["trials"]}
    assert trials[0.02]["score"] > trials[0]["score"] and swept.result["best"] == trials[0.02]
    assert trials[1e37]["score"] is None and "diverged" in trials[1e37]["error"]
    found = swept.result["leads"]
    assert found["runner_up"]["larger_than_noise"] and found["recipe"]["lead"] < found["runner_up"]["lead"]


def test_a_killed_sweep_extracts_nothing_again_and_keeps_its_trials(swept):
    assert "Running extract" not in swept.log
    before, _, after = swept.log.partition("Trial 3 of 3")
    assert "kept epoch" not in before and "scored CIDEr" in before and "kept epoch" in after


def test_trials_are_child_runs_of_the_one_run_that_registers_and_saw_only_training_clips(swept):
    client, run_id = MlflowClient(tracking_uri(swept.workspace)), swept.result["run"]["run_id"]
    assert [version.run_id for version in client.search_model_versions()] == [run_id]
    run = client.get_run(run_id)
    assert run.data.params["training.rate"] == "0.02"
    assert "noise between seeds" in run.data.tags["sweep.lead"] and run.data.params["data.train_clips"] == "60"
    where = f"tags.mlflow.parentRunId = '{run_id}' and tags.vidcap.kind = 'trial'"
    children = client.search_runs([run.info.experiment_id], where, order_by=["params.trial"])
    assert [
        (float(each.data.params["training.rate"]), each.data.metrics.get("held_out_CIDEr")) for each in children
    ] == [(trial["settings"]["training.rate"], trial["score"]) for trial in swept.result["trials"]]
    (fold,) = read_json(swept.workspace / "outputs/sweep/sweep.json")["folds"]
    assert sorted(fold) == sorted(read_json(swept.workspace / "outputs/corpus/corpus.json")["splits"]["train"])


def test_submit_sweep_sends_a_loop_for_each_round(tmp_path, monkeypatch):
    (space := tmp_path / "space.yaml").write_text(SPACE)
    with stand_in(monkeypatch) as kubeflow:
        invoke("submit-sweep", "--host", kubeflow.url, "--demo", "--space", space, "--trials", 6)
    graph = next(yaml.safe_load_all(kubeflow.pipeline_of(kubeflow.created["runs"][0])))
    tasks = [task for each in graph["components"].values() for task in each.get("dag", {}).get("tasks", {}).values()]
    loops = {
        task["taskInfo"]["name"]: task["parameterIterator"]["items"] for task in tasks if "parameterIterator" in task
    }
    assert [json.loads(loops[name]["raw"]) for name in ("round-1", "round-2")] == [[0, 1, 2, 3], [4, 5]]
    assert graph["pipelineInfo"]["name"] == "vidcap-sweep"
