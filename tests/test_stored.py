"""What released versions stored must keep opening. Never rewrite tests/stored; a new format adds a folder."""

import shutil
import tarfile

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from support import ROOT, SUBJECTS, array_data, invoke, invoke_json

from vidcap import Captioner
from vidcap.data.demo import render
from vidcap.features import format1
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames
from vidcap.features.table import FeatureTable
from vidcap.memo import Memo
from vidcap.settings.sections import Gate
from vidcap.storage import FORMAT, folder_hash, read_json
from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.store import tracking_uri


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_model_captions_stored_features_as_it_did(number):
    folder = ROOT / "tests" / "stored" / f"format{number}"
    expected = read_json(folder / "captions.json")
    features = {name: FeatureTable(folder / name).arrays(list(expected)) for name in ("who", "what")}
    assert Captioner.load(folder / "model").caption(features=features) == list(expected.values())


def test_a_stored_pretrained_generator_captions_as_it_did(tmp_path):
    """Its base model is tiny_models.qwen2_vl."""
    for colour in ("red", "blue"):
        render(clip := tmp_path / f"{colour}.mp4", colour, "square", "left", np.random.default_rng(1))
        assert Captioner.load(ROOT / "tests/stored/format3/pretrained").caption(clip) == [f"A {colour.title()} square!"]


@pytest.fixture
def released(tmp_path):
    """Two runs of support.array_data and one `extract` of the clips, by commit 6863c4b in /original/workspace.

    Only the copies of the source code are taken out of its models.
    """
    with tarfile.open(ROOT / "tests/stored/format1/workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "workspace"


def test_a_moved_format_1_workspace_opens_whole(released, tmp_path, no_java):
    where, data = ["--workspace", released], array_data(tmp_path / "data")
    rows = invoke_json("caption", *data[2:], *where)
    assert [row["caption"].split()[1] for row in rows[:12:3]] == list(SUBJECTS)
    listed = invoke_json("models", *where)
    assert [(item["aliases"], item["has_files"]) for item in listed] == [(["champion"], True), (["challenger"], True)]
    assert invoke_json("compare", 1, 2, *where)["scores"]["CIDEr"]["value"] == pytest.approx(-0.415, abs=0.001)

    source = MlflowClient(tracking_uri(released)).get_model_version_download_uri("vidcap", "1")
    arrays = {name: np.load(tmp_path / "data" / f"{name}.npz")["003"] for name in ("who", "what")}
    table = pd.DataFrame([{name: np.atleast_2d(array).tolist() for name, array in arrays.items()}])
    assert mlflow.pyfunc.load_model(source).predict(table)["caption"][0] == rows[3]["caption"]

    assert invoke_json("promote", 2, *where, status=1)["verdict"]["verdict"] == "worse"
    assert invoke_json("promote", 2, "--force", "--reason", "a test", *where)["champion"] == 2
    assert invoke_json("rollback", *where)["champion"] == 1
    assert Evaluation.of_run(released, listed[1]["run_id"]).gate == Gate()


def test_a_copy_of_a_workspace_leaves_the_original_alone(released, tmp_path, no_java):
    invoke_json("models", "--workspace", released)
    before, copy = folder_hash(released), shutil.copytree(released, tmp_path / "a copy")
    run = ["run", *array_data(tmp_path / "data"), "--recipe", ROOT / "tests/arrays.yaml", "--workspace", copy]
    assert invoke_json(*run)["version"] == 3 and folder_hash(released) == before
    shutil.rmtree(released)
    assert [item["has_files"] for item in invoke_json("models", "--workspace", copy)] == [True] * 3


def test_files_that_a_format_1_copy_wrote_into_its_original_are_brought_home(released, tmp_path):
    invoke_json("models", "--workspace", released)
    copy = shutil.copytree(released, tmp_path / "copy", ignore=shutil.ignore_patterns("mlartifacts"))
    invoke_json("models", "--workspace", copy)
    assert folder_hash(copy / "mlartifacts") == folder_hash(released / "mlartifacts")


def test_format_1_features_are_extracted_again_only_where_the_frames_have_changed(released, tmp_path):
    def extract(workspace, precision):
        options = ["--recipe", "quick", "--set", f"precision={precision}", "--out", tmp_path / "out.npz"]
        log = invoke("extract", tmp_path / "clips", "--feature", "resnet", *options, "--workspace", workspace).stderr
        return log, dict(np.load(tmp_path / "out.npz"))

    log, arrays = extract(released, "float32")
    assert "extracting 1 clips; 2 are cached" in log  # the third is mirrored
    _, fresh = extract(tmp_path / "fresh", "float32")
    assert all(np.allclose(arrays[clip], fresh[clip], atol=1e-3) for clip in fresh)

    # Under `auto`, format 1 gave both number types one key.
    feature, cache = Frames(backbone="timm/resnet18.a1_in1k", frames=2), released / "state/features/v1"
    extractor = Extractor(feature, feature.find_assets(tmp_path, "float32"), precision="float32")
    as_auto, as_float32, *_ = format1.old_keys(extractor, Memo(tmp_path / "hashes"))
    (cache / as_float32[:32]).rename(cache / as_auto[:32])
    assert "extracting 3 clips; 0 are cached" in extract(released, "bfloat16")[0]
