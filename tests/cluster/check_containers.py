"""The demo in containers, against MLflow on PostgreSQL and S3. `make test-containers` runs this."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import boto3
import pytest
from containers import IMAGE, Cluster, deployment
from mlflow import MlflowClient
from servers import OVERLAYS, POSTGRES_PASSWORD, S3_KEYS

from vidcap.components.launch import pack
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.jobs import make_cluster_job
from vidcap.pipelines.training import compile_pipeline
from vidcap.storage import files_under, read_json

pytestmark = pytest.mark.filterwarnings("ignore:Task .* settings")

SETTINGS = load_cluster(OVERLAYS / "cpu/cluster.yaml", image=IMAGE, keep_outputs=True)
DEMO = make_cluster_job(SETTINGS, demo=True)
PIPELINE = compile_pipeline(SETTINGS, DEMO)
REPEATED = ("begin", "track", "push", "register", "promote")


class LosingPods(Cluster):
    """Kills the first generator at its first checkpoint, and loses five steps just after they have done their work."""

    def ended_well(self, step, attempt, inputs, name, process):
        if (step, attempt) == ("generator", 1):
            checkpoints = self.volume / "state/checkpoints"
            while process.poll() is None and not any(checkpoints.glob(f"{inputs['name']}-*.safetensors")):
                time.sleep(0.2)
            subprocess.run(["podman", "kill", name])
        return process.wait() == 0 and not (step in ("generator", *REPEATED) and attempt == 1)


class BrokenGenerator(Cluster):
    def options(self, step):
        return [f"--tmpfs=/data/runs/{self.outputs.name}/corpus:notmpcopyup"] if step == "generator" else []


@pytest.fixture(scope="module")
def objects():
    with deployment() as objects, pytest.MonkeyPatch.context() as patch:
        for name, value in (objects["configMap", "vidcap"] | S3_KEYS | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        yield objects


@pytest.fixture(scope="module")
def demo(objects, tmp_path_factory):
    cluster = LosingPods(objects, tmp_path_factory.mktemp("demo"))
    cluster.run(PIPELINE, shards=4)
    cluster.result = read_json(cluster.outputs / "promote/result.json")
    print(json.dumps(cluster.result["scores"]), cluster.attempts)
    return cluster


@pytest.fixture(scope="module")
def broken(objects, demo, tmp_path_factory):
    """The same clips from S3, on a new volume and with one shard, until a generator finds its input gone."""
    s3 = boto3.Session().client("s3")
    (captions,) = demo.volume.rglob("captions.csv")
    for name, path in files_under(captions.parent).items():
        s3.upload_file(str(path), SETTINGS.bucket, f"clips/{name}")
    data = {"videos": "s3://vidcap/clips/videos", "captions": ["s3://vidcap/clips/captions.csv"]}
    job = make_cluster_job(SETTINGS, recipe="quick", experiment="broken", remote="s3://vidcap/broken", **data)
    cluster = BrokenGenerator(objects, tmp_path_factory.mktemp("broken"))
    with pytest.raises(RuntimeError, match="generator"):
        cluster.run(PIPELINE, job=pack(job), shards=1)
    return cluster


def runs_of(experiment):
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    return [run for run in runs if "mlflow.parentRunId" not in run.data.tags], children


def features(outputs):
    found = {name: path.read_bytes() for name, path in files_under(outputs / "extract").items() if "/" in name}
    assert {name.split("/")[0] for name in found} == set(DEMO.recipe.features)
    return found


def vidcap(*arguments):
    command = [Path(sys.executable).with_name("vidcap"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_ends_with_a_champion(demo):
    champion = MlflowClient().get_model_version_by_alias("vidcap", "champion")
    assert (champion.run_id, int(champion.version)) == (demo.result["run_id"], demo.result["version"])
    assert demo.result["scores"]["test"]["ensemble"]["METEOR"] > 0  # so Java works
    stored = boto3.Session().client("s3").list_objects_v2(Bucket=SETTINGS.bucket, Prefix="mlflow/")["Contents"]
    assert any(item["Key"].endswith("/MLmodel") for item in stored)


def test_the_champion_captions_a_clip_outside_the_cluster(demo, tmp_path):
    (clip,) = demo.volume.rglob("unseen.mp4")
    (answer,) = json.loads(vidcap("caption", clip, "--workspace", tmp_path, "--json").stdout)
    assert "blue" in answer["caption"]


def test_retried_pods_resume_and_duplicate_nothing(demo):
    assert all(demo.attempts[step] == 2 for step in REPEATED)
    assert demo.attempts["generator"] == len(DEMO.recipe.generators) + 1
    assert "resuming after epoch" in demo.logs["generator"] or "already trained" in demo.logs["generator"]
    (run,), children = runs_of("vidcap")
    assert run.info.status == "FINISHED"
    assert len(children) == len(DEMO.recipe.generators) + 1
    assert len(MlflowClient().search_model_versions(f"run_id = '{run.info.run_id}'")) == 1


def test_no_password_is_recorded(demo):
    recorded = PIPELINE + str([run.to_dictionary() for runs in runs_of("vidcap") for run in runs]) + str(demo.logs)
    assert POSTGRES_PASSWORD not in recorded and S3_KEYS["AWS_SECRET_ACCESS_KEY"] not in recorded


def test_a_failing_stage_fails_the_run(broken):
    (run,), _ = runs_of("broken")
    assert run.info.status == "FAILED"
    assert re.match("generator-.* failed: .*corpus", run.data.tags["vidcap.failure"])
    assert not broken.attempts["register"]


def test_one_shard_and_four_give_equal_features(demo, broken):
    assert (demo.attempts["shard"], broken.attempts["shard"]) == (4, 1)
    assert features(broken.outputs) == features(demo.outputs)


def test_restored_features_are_identical_and_nothing_is_extracted(demo, tmp_path, monkeypatch):
    vidcap("restore", demo.result["run_id"], "--workspace", tmp_path)
    assert features(tmp_path / "outputs") == features(demo.outputs)

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    brief = ["--set", "training.max_epochs=1", "--set", "evaluator.training.max_epochs=1"]
    log = vidcap("run", "--demo", "--workspace", tmp_path, *brief).stderr
    assert re.findall(r"extracting (\d+) clips", log) == ["0"] * len(DEMO.recipe.features)
    assert "fitting" not in log and "fitting" in demo.logs["codebooks"]
    assert features(tmp_path / "outputs") == features(demo.outputs)
