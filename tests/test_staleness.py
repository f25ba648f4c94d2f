"""A change reruns what depends on it, and nothing else. On precomputed arrays, which train in seconds."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient
from support import ROOT, SUBJECTS, array_data, invoke, invoke_json, vidcap

import vidcap as package
from vidcap import hardware, software
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.storage import file_hash, folder_hash, read_json
from vidcap.tracking.store import tracking_uri

RECIPE = ROOT / "tests/arrays.yaml"
NO_JAVA = {"PATH": ""}


class Dependencies:
    """Runs the stages before training, and hashes what dvc.yaml says that each cached stage depends on."""

    def __init__(self, folder):
        self.folder, self.layout = folder, Layout.of_workspace(folder / "ws")
        array_data(folder)

    def __call__(self, *overrides):
        features = [f"{name}={self.folder / name}.npz" for name in ("who", "what")]
        job = make_job(
            captions=[self.folder / "captions.csv"], features=features, recipe=str(RECIPE), overrides=overrides
        )
        wiring.start(job, self.layout, "launch")
        for step in ("validate", "codebooks", "extract who", "extract what", "corpus"):
            wiring.run_stage(self.layout, *step.split())
        stages = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
        items = {"extract": job.recipe.features, "generator": job.recipe.generators}
        return {
            item or name: [self._hash(path.replace("${key}", item)) for path in stage.get("do", stage)["deps"]]
            for name, stage in stages.items()
            for item in items.get(name, [""])
            if not stage.get("always_changed")
        }

    def _hash(self, name):
        path = self.layout.workspace / name
        return file_hash(path) if path.is_file() else folder_hash(path)

    def edit_caption(self, old, new):
        path = self.folder / "captions.csv"
        path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")

    def edit_array(self, feature, clip):
        arrays = dict(np.load(self.folder / f"{feature}.npz"))
        np.savez(self.folder / f"{feature}.npz", **arrays | {clip: arrays[clip] + 1})


MODELS = {"subject", "both", "evaluator"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("gate.confidence=0.9", set()),
        ("pool.beam=2", {"ensemble"}),
        ("generators.both.depth=1", {"both", "ensemble"}),
        ("training.rate=0.1", {"subject", "both", "ensemble"}),
        ("evaluator.maps=4", {"evaluator", "ensemble"}),
        ("seed=1", {*MODELS, "ensemble"}),
        (lambda data: data.edit_caption("036,test,a dog", "036,test,one dog"), {"corpus", "ensemble"}),
        (lambda data: data.edit_caption("000,train,a dog", "000,train,the dog"), {"corpus", *MODELS, "ensemble"}),
    ],
)
def test_a_setting_or_caption_reruns_only_what_depends_on_it(tmp_path, change, expected):
    dependencies = Dependencies(tmp_path)
    before = dependencies()
    after = dependencies(change) if isinstance(change, str) else change(dependencies) or dependencies()
    assert {stage for stage in before if before[stage] != after[stage]} == expected


@pytest.mark.parametrize(("clip", "retrained"), [("000", {"both", "evaluator"}), ("036", set())])
def test_a_changed_clip_retrains_only_the_models_that_learnt_from_it(tmp_path, clip, retrained):
    dependencies = Dependencies(tmp_path)
    before = dependencies()
    dependencies.edit_array("what", clip)
    after = dependencies()
    changed = {stage for stage in before if before[stage] != after[stage]}
    assert changed & MODELS == retrained and {"what", "ensemble"} <= changed


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("models/generators/lstm/network.py", {"subject", "both", "ensemble"}),
        ("scoring/per_clip.py", {"subject", "both", "ensemble"}),  # self-critical training is judged by it
        ("scoring/coco.py", {"ensemble"}),
        ("cli/run.py", set()),
    ],
)
def test_a_code_change_reruns_the_stages_that_import_it(tmp_path, monkeypatch, module, expected):
    dependencies = Dependencies(tmp_path)
    before = dependencies()
    copy = shutil.copytree(package.__path__[0], tmp_path / "vidcap", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / module).write_text((copy / module).read_text() + "# changed\n")
    monkeypatch.setattr(software, "PACKAGE", copy)
    after = dependencies()
    assert {stage for stage in before if before[stage] != after[stage]} == expected


def test_precision_auto_is_keyed_by_what_it_comes_to(tmp_path, monkeypatch):
    dependencies, frames = Dependencies(tmp_path), Frames(backbone="timm/any")
    monkeypatch.setattr(hardware, "suits_int8", lambda: False)
    found = []
    for native in (True, False):
        monkeypatch.setattr(hardware, "_has_bfloat16", lambda native=native: native)
        found.append((dependencies(), Extractor(frames, None).key))
    assert all(found[0][0][stage] != found[1][0][stage] for stage in (*MODELS, "ensemble"))
    assert [key for _, key in found] == [
        Extractor(frames, None, precision=each).key for each in ("bfloat16", "float32")
    ]
    assert found[0][1] != found[1][1]


def test_a_version_stands_for_its_code_and_counts_only_while_its_files_exist(tmp_path, no_java, monkeypatch):
    run = ["run", *array_data(tmp_path), "--recipe", RECIPE, "--workspace", tmp_path / "ws"]
    first = invoke_json(*run)
    MlflowClient(uri := tracking_uri(tmp_path / "ws")).delete_run(first["run_id"])
    gc = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri]
    subprocess.run(gc, check=True, env=os.environ | {"MLFLOW_TRACKING_URI": uri})
    second = invoke_json(*run)
    assert (second["version"], second["promoted"]) == (2, True)

    copy = shutil.copytree(package.__path__[0], tmp_path / "vidcap", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(software, "PACKAGE", copy)
    for module, version in (("cli/run.py", 2), ("models/generators/lstm/search.py", 3)):
        (copy / module).write_text((copy / module).read_text() + "# changed\n")
        wiring.start(Plan.read(layout := Layout.of_workspace(tmp_path / "ws")).job, layout, module)
        wiring.run_stage(layout, "register")
        assert read_json(layout.output("register") / "registration.json")["version"] == version


def test_a_model_of_precomputed_features_from_run_to_caption(tmp_path):
    """Also: words in other scripts, hostile text, a tracking server that is down, and a bare `dvc repro`."""
    data = array_data(tmp_path / "data ${x}")
    with data[1].open("a") as file:
        file.write("<script>alert(1)</script>,train,no arrays\n012,val,<script>alert(2)</script> =1+1 ${x}\n")
    run = ["run", *data, "--recipe", RECIPE, "--workspace", tmp_path / "ws", "--json"]

    from support import free_port

    down = {
        "MLFLOW_TRACKING_URI": f"http://user:secret@127.0.0.1:{free_port()}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    failed = vidcap(*run, check=False, env=os.environ | NO_JAVA | down)
    assert failed.returncode == 1 and "MLflow at http://127.0.0.1" in json.loads(failed.stdout)["error"]
    assert "kept epoch" in failed.stderr and "secret" not in failed.stderr

    repro = subprocess.run(
        [sys.executable, "-m", "dvc", "repro"],
        cwd=tmp_path / "ws",
        capture_output=True,
        text=True,
        env=os.environ | NO_JAVA,
    )
    assert repro.returncode == 0 and "kept epoch" not in repro.stderr, repro.stderr
    result = read_json(tmp_path / "ws/outputs/promote/result.json")
    assert result["promoted"] and result["scores"]["test"]["ensemble"]["ROUGE-L"] > 0.95
    report = (tmp_path / "ws/outputs/promote/report.html").read_text("utf-8")
    assert (
        "&lt;script&gt;alert(1)" in report
        and "<script" not in report
        and "http" not in report.replace("http-equiv", "")
    )

    rows = invoke_json("caption", *data[2:], "--workspace", tmp_path / "ws")
    assert [row["caption"].split()[1] for row in rows[:12:3]] == list(SUBJECTS)
    refusal = invoke("caption", data[1], "--workspace", tmp_path / "ws", status=1)
    assert "trained on precomputed features" in refusal.stderr

    import mlflow.pyfunc
    import pandas as pd

    (folder,) = (tmp_path / "ws/mlartifacts").glob("*/artifacts/model")
    who, what = (np.load(data[1].with_name(f"{name}.npz"))["003"] for name in ("who", "what"))
    table = pd.DataFrame([{"who": who.tolist(), "what": [what.tolist()]}, {"who": [[1.0]], "what": [what.tolist()]}])
    answers = mlflow.pyfunc.load_model(str(folder)).predict(table)
    assert answers["caption"][0] == rows[3]["caption"] and "have 1 numbers, not 8" in answers["error"][1]
