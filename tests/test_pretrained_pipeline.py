"""The default recipe from end to end, with a tiny vision-language model in the place of SmolVLM2."""

import json
import os
import shutil
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import tiny_models
import yaml
from mlflow import MlflowClient
from support import COMMAND, invoke_json, run_on_kfp, serving, vidcap, write_csv

from vidcap import Captioner
from vidcap.data.demo import COLOURS, render
from vidcap.storage import read_json
from vidcap.tracking.store import tracking_uri

RECIPE = {
    "extends": "default",
    "features": {"clip": {"frames": 1}, "siglip": None, "vision": {"backbone": "tiny/qwen", "side": tiny_models.SIDE}},
    "generators": {
        "first": {"width": 32, "self_critical": False, "match": []},
        "second": None,
        "pretrained": {"prompt": "What?", "rate": 0.003, "rank": 16, "epochs": 32, "batch": 4, "samples": 6},
    },
    "training": {"rate": 0.02, "batch": 8, "max_epochs": 10},
    "evaluator": {"inputs": ["clip"], "training": {"max_epochs": 1}},
    "pool": {"samples": 4},
}


def caption_of(colour):
    return f"Look, a {colour.title()} square (AT&T)!"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    (videos := folder / "videos").mkdir()
    random, rows = np.random.default_rng(0), []
    for number, colour in enumerate(list(COLOURS) * 9):
        render(videos / f"{number}.mp4", colour, "square", "left", random)
        rows.append((number, "train" if number < 24 else "val", caption_of(colour)))
    recipe = json.loads(json.dumps(RECIPE))
    recipe["features"]["vision"]["weights"] = str(tiny_models.save(tiny_models.qwen2_vl, folder / "weights"))
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    data = videos, write_csv(folder / "captions.csv", rows), folder / "recipe.yaml"
    options = [f"--{name}={path}" for name, path in zip(("videos", "captions", "recipe"), data, strict=True)]
    done = vidcap("run", *options, "--workspace", workspace := folder / "ws")
    captions = read_json(workspace / "outputs/ensemble/captions_val.json")
    result = read_json(workspace / "outputs/promote/result.json")
    return SimpleNamespace(folder=folder, data=data, workspace=workspace, done=done, captions=captions, result=result)


def test_captions_keep_their_form_and_are_shown_beside_the_untuned_models_scores(run):
    colours = list(COLOURS)
    right = [caption == caption_of(colours[int(clip) % len(colours)]) for clip, caption in run.captions.items()]
    assert run.result["promoted"] and np.mean(right) > 0.8
    scores = run.result["scores"]["val"]
    assert scores["pretrained"]["ROUGE-L"] > 0.5 > scores["pretrained untuned"]["ROUGE-L"]
    assert "pretrained untuned" in (run.workspace / "outputs/promote/report.html").read_text()
    assert "pretrained untuned" in run.done.stdout and run.done.stdout.count("square (AT&T)!") >= 6
    assert "Too few words" not in run.done.stderr and "picker goes without" not in run.done.stderr


def test_visual_tokens_are_versioned_and_tuning_logs_its_curves(run):
    client = MlflowClient(tracking_uri(run.workspace))
    parent = client.get_run(run.result["run_id"])
    assert "dvc.vision" in parent.data.tags and "val_CIDEr_untuned" in parent.data.metrics
    (child,) = client.search_runs([parent.info.experiment_id], "params.model = 'pretrained'")
    losses = [point.value for point in client.get_metric_history(child.info.run_id, "val_loss")]
    assert len(losses) == 5 and losses[-1] < losses[0]


def test_kfp_gives_the_scores_that_dvc_gave(run, tmp_path):
    (version,) = invoke_json("models", "--workspace", run_on_kfp(tmp_path / "volume", *run.data, shards=2))
    assert version["scores"]["val"] == {"ensemble": run.result["scores"]["val"]["ensemble"]}


def test_the_registered_model_captions_offline_as_the_pipeline_did(run, tmp_path):
    stored = read_json(run.workspace / "outputs/ensemble/analysis.json")["candidates"]
    clips, where = [run.data[0] / f"{clip}.mp4" for clip in run.captions], ["--workspace", run.workspace]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    hidden = shutil.move(run.folder / "weights", tmp_path / "hidden")
    try:
        rows = json.loads(vidcap("caption", *clips, *where, "--json", env=offline).stdout)
        with serving([*COMMAND, "serve", *where], env=offline) as url:
            served = httpx.post(f"{url}/caption", content=clips[-1].read_bytes(), timeout=120).json()["predictions"]
        (alone,) = Captioner.load("champion", run.workspace).explain(clips[-1:])
    finally:
        shutil.move(hidden, run.folder / "weights")
    assert [row["caption"] for row in rows] == list(run.captions.values())
    assert served[0]["caption"] == alone.caption == rows[-1]["caption"]
    assert [(each.caption, each.score) for each in alone.candidates] == [
        (each["caption"], pytest.approx(each["score"], abs=1e-4)) for each in stored[-1]["candidates"]
    ]
