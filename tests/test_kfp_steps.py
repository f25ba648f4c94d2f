"""How a step starts and ends in its pod, and how the exit handler settles a run."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from kubeflow import pod, workflow
from mlflow import MlflowClient

from vidcap.components import ending, launch, supervisor
from vidcap.components.argo import Workflow
from vidcap.components.form import fields_of, fill
from vidcap.components.launch import pack
from vidcap.components.lifecycle import begin, finish
from vidcap.errors import VidcapError
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.jobs import make_cluster_job
from vidcap.tracking.store import tracking_uri

_CRASHING = """
import os, signal, sys
from pathlib import Path
from vidcap.components import supervisor
supervisor.PAUSE_SECONDS = 0
supervisor.supervise()
with open("attempts", "a") as file:
    file.write("x")
if (end := int(sys.argv[len(Path("attempts").read_text())])) < 0:
    os.kill(os.getpid(), -end)
sys.exit(end)
"""


@pytest.mark.parametrize(
    ("ends", "status", "attempts"), [("-9 1 0", 0, 3), ("0 1", 0, 1), ("1 1 -9 0", 137, 3), ("3 0", 3, 1)]
)
def test_a_crashed_step_is_repeated_inside_its_pod(tmp_path, ends, status, attempts):
    variables = os.environ | {supervisor.RETRIES_VARIABLE: "2"}
    done = subprocess.run([sys.executable, "-c", _CRASHING, *ends.split()], cwd=tmp_path, env=variables)
    assert (done.returncode, len((tmp_path / "attempts").read_text())) == (status, attempts)


def test_a_pod_maps_its_s3_keys_and_leaves_its_reason_in_its_status(tmp_path, monkeypatch):
    (log := tmp_path / "log").touch()
    monkeypatch.setattr(launch, "TERMINATION_LOG", log)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "of the launcher")
    monkeypatch.setenv("VIDCAP_AWS_ACCESS_KEY_ID", "ours")
    with pytest.raises(SystemExit), launch.pod():
        assert os.environ["AWS_ACCESS_KEY_ID"] == "ours"
        raise VidcapError("https://user:dummy@host/a failed " + "é" * 5000)
    assert log.read_text().startswith("https://host/a failed é") and log.stat().st_size <= 1000


def cluster_job(**options):
    return make_cluster_job(load_cluster(), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"demo": True, "overrides": ["seed=4", "training.batch=7"], "model_name": "$(a)"},
        {"videos": "s3://b/v", "recipe": "clip"},
        {"videos": "s3://b/{{v}}", "captions": ["test=s3://b/t.csv", "/data/a.csv"], "where": ["a=b"]},
        {"captions": ["s3://b/[c].csv"], "features": ["clip=s3://b/a.npz"], "recipe": "clip"},
    ],
)
def test_the_form_of_a_submitted_job_gives_that_job(options):
    job = cluster_job(**options)
    assert all(launch.is_literal(text) for text in fields_of(job).values() if isinstance(text, str))
    assert fill(pack(job), **fields_of(job)) == fill(pack(job)) == job


def test_the_forms_fields_mean_what_the_options_do():
    typed = fill("", "s3://b/v", ["val=s3://b/c.csv"], seed=5.0, name="mine")
    options = {"videos": "s3://b/v", "captions": ["val=s3://b/c.csv"], "overrides": ["seed=5"], "model_name": "mine"}
    assert typed == replace(cluster_job(**options), remote=None)
    assert fill("").demo and fill("", recipe="clip").recipe.name == "clip"
    assert fill(pack(cluster_job(videos="s3://b/v")), "s3://b/other").captions == ("s3://b/other",)


@pytest.fixture
def started(store, monkeypatch, request):
    """Call `begin` with these fields, on a volume that holds an MLflow store."""
    monkeypatch.setenv(launch.VOLUME_VARIABLE, str(store))

    def start(**fields):
        form = {"job": "", "videos": "", "captions": [], "recipe": "", "seed": -1, "name": "", "shards": 1} | fields
        begin.python_func(request.node.name, remote="s3://b/features", **form)
        return request.node.name

    return start


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"videos": "clips"}, "No pod can open clips"),
        ({"captions": ["s3://b/c.csv"]}, "have no videos"),
        ({"captions": [3]}, "a list of files"),
        ({"seed": -2}, "'seed' must be from 0"),
        ({"shards": 0}, "at least 1"),
    ],
)
def test_a_wrong_field_is_named(started, fields, reason):
    with pytest.raises(SystemExit, match=reason):
        started(**fields)


def mlflow_run(store, run):
    client = MlflowClient(tracking_uri(store))
    experiment = client.get_experiment_by_name("vidcap").experiment_id
    (found,) = client.search_runs([experiment], f"tags.`vidcap.launch` = '{run}'")
    return found.info.status, found.data.tags.get("vidcap.failure")


OUT_OF_MEMORY = workflow(pod("corpus", "Failed", "main: OOMKilled (exit code 137)"))


@pytest.mark.parametrize(
    ("manifest", "status", "reason"),
    [
        (None, "FAILED", "corpus failed: it crashed or was stopped"),
        (OUT_OF_MEMORY, "FAILED", "corpus failed: it ran out of memory"),
        (OUT_OF_MEMORY | {"spec": {"activeDeadlineSeconds": 0}}, "KILLED", None),
    ],
)
def test_a_stopped_run_is_closed_and_after_a_retry_ends_like_any(started, store, monkeypatch, manifest, status, reason):
    run = started()
    monkeypatch.setattr(ending, "own_workflow", lambda: manifest and Workflow.parse(manifest))
    with pytest.raises(KeyboardInterrupt), launch.step(run, "corpus") as layout:
        layout.output("corpus").mkdir()
        raise KeyboardInterrupt
    with pytest.raises(SystemExit, match=str(supervisor.FINAL)):  # or else KFP's Retry would not run it again
        finish.python_func(run, keep_outputs=False)
    found, tag = mlflow_run(store, run)
    assert (found, tag and tag.partition(".")[0]) == (status, reason) and layout.output("corpus").exists()

    with launch.step(run, "corpus"):
        assert mlflow_run(store, run) == ("RUNNING", None)
    with launch.step(run, "promote"):
        layout.output("promote").mkdir()
    for _ in range(2):
        finish.python_func(run, keep_outputs=False)
    assert {path.name for path in layout.outputs.iterdir()} == {"promote", "steps"}


def test_a_step_that_never_started_fails_the_run(started, store):
    with pytest.raises(SystemExit):
        finish.python_func(run := started(), keep_outputs=False)
    assert mlflow_run(store, run) == ("FAILED", "A step did not start. See the run in Kubeflow Pipelines.")
