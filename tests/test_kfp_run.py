"""The compiled pipeline under kfp.local, with each step in a process of its own."""

import builtins
import logging
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from kfp import components, local
from mlflow import MlflowClient
from support import TINY

from vidcap.components.launch import pack
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.training import compile_pipeline
from vidcap.recipes.job import make_job
from vidcap.storage import folder_hash, read_json

pytestmark = pytest.mark.filterwarnings("ignore:You may be attemping to run a task", "ignore:Task .* settings")

AWKWARD = "{{$.pipeline_job_uuid}} ${x} $(y) python3"


class Engine:
    def __init__(self, folder):
        self.volume, self.artifacts = folder / "volume", folder / "artifacts"
        self.volume.mkdir()
        self.tracking_uri = f"sqlite:///{folder}/mlflow.db"

    def run(self, job, shards):
        """The job is given at launch, to a pipeline that was compiled with another."""
        no_retries = {step: {"retries": 0} for step in load_cluster().pods}
        cluster = load_cluster(mount=str(self.volume), pods=no_retries, keep_outputs=True)
        pipeline = components.load_component_from_text(compile_pipeline(cluster, make_job(demo=True)))
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.volume)
            patch.setenv("MLFLOW_TRACKING_URI", self.tracking_uri)
            patch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
            patch.setenv("OMP_WAIT_POLICY", "passive")  # steps run side by side on the same cores
            # kfp.local replaces these, and its parallel steps do not put them back.
            patch.setattr(builtins, "print", print)
            patch.setattr(logging.root, "handlers", list(logging.root.handlers))
            patch.setattr(logging.root, "level", logging.root.level)
            patch.setattr(local.config.LocalExecutionConfig, "instance", None)
            local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(self.artifacts))
            pipeline(job=pack(job), shards=shards)

    @property
    def outputs(self):
        (folder,) = (self.volume / "runs").iterdir()
        return folder

    def mlflow_run(self, experiment):
        client = MlflowClient(self.tracking_uri)
        runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
        (run,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
        return run

    def shown(self, step):
        (path,) = self.artifacts.rglob(f"{step}/executor_output.json")
        return {name: listed["artifacts"][0] for name, listed in read_json(path)["artifacts"].items()}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("kfp"))
    engine.run(make_job(demo=True, recipe=str(TINY), experiment=AWKWARD), shards=2)
    return engine


def test_dvc_and_kfp_give_the_same_scores(engine, tiny_run):
    result = read_json(engine.outputs / "promote/result.json")
    assert result["scores"]["val"]["ensemble"]["CIDEr"] > 0
    assert (result["scores"], result["promoted"]) == (tiny_run.result["scores"], tiny_run.result["promoted"])


def test_two_shards_give_the_features_of_one_process(engine, tiny_run):
    assert len(list(engine.outputs.glob("steps/shard-*"))) == 2
    for name in make_job(demo=True, recipe=str(TINY)).recipe.features:
        sharded, whole = engine.outputs / "extract" / name, tiny_run.workspace / "outputs/extract" / name
        assert any(sharded.iterdir()) and folder_hash(sharded) == folder_hash(whole)


def test_the_ui_shows_the_scores_the_report_and_the_mlflow_run(engine):
    run, result = engine.mlflow_run(AWKWARD).info, read_json(engine.outputs / "promote/result.json")
    assert (run.run_id, run.status) == (result["run_id"], "FINISHED")
    link = f"(http://localhost:5000/#/experiments/{run.experiment_id}/runs/{run.run_id})"
    assert link in Path(engine.shown("track")["mlflow_run"]["uri"]).read_text()
    scores = engine.shown("ensemble")["scores"]["metadata"]
    assert scores["test ensemble CIDEr"] == result["scores"]["test"]["ensemble"]["CIDEr"]
    assert engine.shown("validate")["counts"]["metadata"]["clips"] > 0
    report = Path(engine.shown("promote")["report"]["uri"])
    assert report.read_bytes() == (engine.outputs / "promote/report.html").read_bytes()


def test_a_failed_stage_fails_the_pipeline_and_its_mlflow_run(tmp_path, capsys):
    engine = Engine(tmp_path)
    missing = str(engine.volume / f"{AWKWARD}.json")
    with pytest.raises(RuntimeError, match="validate"):
        engine.run(make_job(videos=str(engine.volume), captions=[missing], recipe=str(TINY)), shards=1)
    run = engine.mlflow_run("vidcap")
    assert run.info.status == "FAILED"
    assert run.data.tags["vidcap.failure"].startswith("validate failed") and missing in run.data.tags["vidcap.failure"]
    assert "Traceback" not in capsys.readouterr().out
