"""The demo, run by DVC from videos to a champion."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient
from support import ROOT, TINY, invoke, invoke_json, vidcap

from vidcap import Captioner
from vidcap.data.demo import DIRECTIONS
from vidcap.errors import VidcapError
from vidcap.features.table import FeatureTable
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import files_under, folder_hash, read_json
from vidcap.tracking.store import tracking_uri


def output(run, name):
    return read_json(run.workspace / "outputs" / name)


def test_the_demo_ends_with_a_champion_that_captions_an_unseen_clip(tiny_run, captioner):
    result = tiny_run.result
    assert (result["version"], result["promoted"], captioner.version) == (1, True, 1)
    assert list(result["scores"]["test"]) == ["ensemble", "appearance", "motion"]
    assert captioner.caption(tiny_run.workspace / "demo/unseen.mp4") == ["a blue triangle moves left"]


def test_a_run_leaves_out_no_stage_of_dvc_yaml(tiny_run):
    stages = yaml.safe_load((tiny_run.workspace / "dvc.yaml").read_bytes())["stages"]
    assert {folder.name for folder in (tiny_run.workspace / "outputs").iterdir()} == set(stages)


def test_the_motion_feature_gets_the_motion_words_right(tiny_run):
    truth = {
        clip["id"]: clip["references"][0].split()[-1] for clip in output(tiny_run, "ensemble/evaluation.json")["val"]
    }
    clips = output(tiny_run, "ensemble/analysis.json")["candidates"]
    right = {
        name: np.mean(
            [set(clip["by_generator"][name].split()) & set(DIRECTIONS) == {truth[clip["id"]]} for clip in clips]
        )
        for name in ("appearance", "motion")
    }
    assert right["motion"] > 0.9 and right["appearance"] < 0.65


def test_caption_gives_the_very_captions_that_were_scored(tiny_run, captioner):
    scored = output(tiny_run, "ensemble/captions_val.json")
    paths = [tiny_run.workspace / "demo/videos" / f"{clip}.mp4" for clip in scored]
    assert captioner.caption(paths[::-1]) == list(scored.values())[::-1]
    (explained,) = captioner.explain(paths[:1])
    stored = output(tiny_run, "ensemble/analysis.json")["candidates"][0]["candidates"]
    assert [each.score for each in explained.candidates] == pytest.approx([each["score"] for each in stored], abs=1e-5)


def test_a_second_run_does_no_work_adds_no_version_and_is_fully_recorded(tiny_run):
    done = vidcap("run", "--demo", "--recipe", TINY, "--workspace", tiny_run.workspace, "--json")
    again = json.loads(done.stdout)
    assert (again["version"], again["scores"]) == (1, tiny_run.result["scores"]) and not again["promoted"]
    assert "extracting" in tiny_run.log and "kept epoch" in tiny_run.log
    assert "extracting" not in done.stderr and "kept epoch" not in done.stderr
    (listed,) = invoke_json("models", "--workspace", tiny_run.workspace)
    assert (listed["aliases"], listed["scores"]["val"]["ensemble"]) == (
        ["champion"],
        again["scores"]["val"]["ensemble"],
    )

    client = MlflowClient(tracking_uri(tiny_run.workspace))
    run = client.get_run(again["run_id"])
    assert run.info.status == "FINISHED" and again["run_id"] != tiny_run.result["run_id"]
    assert run.data.metrics["val_CIDEr"] == again["scores"]["val"]["ensemble"]["CIDEr"]
    assert (run.data.params["data.train_clips"], run.data.params["generators.motion.persist"]) == ("192", "resnet+dt")
    assert len(run.inputs.dataset_inputs) == 3
    assert run.data.tags["dvc.dt"] in (tiny_run.workspace / "dvc.lock").read_text()
    assert {"report.html", "candidates.json"} <= {file.path for file in client.list_artifacts(again["run_id"])}
    children = client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{again['run_id']}'")
    curves = {child.info.run_name: client.get_metric_history(child.info.run_id, "val_loss") for child in children}
    assert set(curves) == {"appearance", "motion", "evaluator"}
    assert len(curves["motion"]) == len(output(tiny_run, "generator/motion/log.json")["curves"]["val_loss"])


def test_a_model_holds_no_path_of_the_machine_that_made_it(tiny_run):
    (model,) = (tiny_run.workspace / "mlartifacts").glob("*/artifacts/model")
    places = [str(place).encode() for place in (tiny_run.workspace.parent, ROOT / "src", Path.home() / ".cache")]
    assert not [name for name, path in files_under(model).items() if any(at in path.read_bytes() for at in places)]


def test_a_run_records_the_commit_of_its_backbone_and_announces_each_stage(tiny_run):
    params = MlflowClient(tracking_uri(tiny_run.workspace)).get_run(tiny_run.result["run_id"]).data.params
    assert re.fullmatch("[0-9a-f]{40}", params["features.resnet.revision"])
    stages = yaml.safe_load((tiny_run.workspace / "dvc.yaml").read_bytes())["stages"]
    assert set(re.findall(r"^Running (\w+)", tiny_run.log, re.MULTILINE)) == set(stages)


def test_a_bare_word_is_an_alias_though_a_folder_has_its_name(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("champion", "mine"):
        shutil.copytree(ROOT / "tests/stored/format1/model", name)
    assert Captioner.load("champion", tiny_run.workspace).version == 1
    assert Captioner.load("./champion").precomputed == Captioner.load(Path("champion")).precomputed == ["who", "what"]
    with pytest.raises(VidcapError, match=r"write \./mine"):
        Captioner.load("mine", tiny_run.workspace)


def test_scores_fall_when_features_are_shuffled_among_clips(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no METEOR
    features = []
    for name in ("resnet", "dt"):
        table, ids = (
            FeatureTable(tiny_run.workspace / "outputs/extract" / name),
            list(output(tiny_run, "validate/hashes.json")),
        )
        others = np.random.default_rng(0).permutation(ids)
        np.savez(tmp_path / f"{name}.npz", **{clip: table[other] for clip, other in zip(ids, others, strict=True)})
        features.append(f"{name}={tmp_path / name}.npz")
    job = make_job(captions=[tiny_run.workspace / "demo/captions.csv"], features=features, recipe=str(TINY))
    wiring.start(job, layout := Layout.of_workspace(tmp_path), "shuffled")
    steps = ["validate", "codebooks", "extract resnet", "extract dt", "corpus", "generator appearance"]
    for step in (*steps, "generator motion", "evaluator", "ensemble"):
        wiring.run_stage(layout, *step.split())
    for split, systems in read_json(layout.output("ensemble") / "scores.json").items():
        assert all(
            scores["CIDEr"] < tiny_run.result["scores"][split][name]["CIDEr"] / 2 for name, scores in systems.items()
        )


def test_pushed_features_restore_byte_for_byte_and_are_not_extracted_again(tiny_run, tmp_path, monkeypatch, capsys):
    (settings := tmp_path / "the user's DVC settings").mkdir()
    (settings / "config").write_text("[cache]\n    type = symlink\n")
    (settings / ".dvcignore").write_text("*.f32\n")
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(settings))
    source = Layout(shutil.copytree(tiny_run.workspace / "outputs", tmp_path / "outputs"), tmp_path / "state", tmp_path)
    job = replace(make_job(demo=True, recipe=str(TINY)), remote=str(tmp_path / "{remote}"))
    wiring.start(job, source, "pushed")
    wiring.run_stage(source, "push")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(tiny_run.workspace))
    invoke("restore", tiny_run.result["run_id"], "--remote", job.remote, "--workspace", tmp_path / "empty")
    layout = Layout.of_workspace(tmp_path / "empty")
    original = folder_hash(tiny_run.workspace / "outputs/extract")
    assert folder_hash(layout.output("extract")) == original

    shutil.copytree(tiny_run.workspace / "demo", layout.demo)
    wiring.start(job, layout, "restored")
    capsys.readouterr()
    for step in ("validate", "codebooks", "extract resnet", "extract dt"):
        wiring.run_stage(layout, *step.split())
    log = capsys.readouterr().err
    assert log.count("extracting 0 clips") == 2 and "fitting" not in log
    assert folder_hash(layout.output("extract")) == original


def test_caption_writes_tables_and_subtitles(tiny_run, tmp_path):
    def caption(*options, status=0):
        return invoke("caption", *options, "--workspace", tiny_run.workspace, status=status)

    (tmp_path / "clips").mkdir()
    shutil.copyfile(tiny_run.workspace / "demo/unseen.mp4", good := tmp_path / "clips/=1+1.mp4")
    (tmp_path / "clips/broken.mp4").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "clips")
        caption(".", "--out", tmp_path / "out.csv", status=1)
    lines = [line.split(",") for line in (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()]
    assert lines[0] == ["video", "caption", "error", "confidence", "version", "stamp"]
    assert [[*line[:3], line[4]] for line in lines[1:]] == [
        ["'=1+1.mp4", "a blue triangle moves left", "", "1"],
        ["broken.mp4", "", "the file is empty", "1"],
    ]
    (row,) = json.loads(caption(good, "--explain", "--category", "Angular", "--json").stdout)
    assert row["candidates"][0]["caption"] == row["caption"] and "motion" in row["candidates"][0]["sources"]
    assert "Did you mean 'round'" in caption(good, "--category", "rund", status=1).stderr

    cues = caption(good, "--every", "1.2").stdout.split("\n\n")
    assert cues[0] == "WEBVTT" and cues[2].startswith("2\n00:00:01.200 --> 00:00:02.000\na blue triangle")
    caption(good, "--every", "5", "--out", tmp_path / "out.srt")
    assert (tmp_path / "out.srt").read_text() == "1\n00:00:00,000 --> 00:00:02,000\na blue triangle moves left\n\n"
