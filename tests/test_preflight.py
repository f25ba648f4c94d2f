"""What would fail at the end of a run fails at its start, and progress reads well in a log."""

import os
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient
from support import ROOT, array_data, http_server, invoke, vidcap

from vidcap import progress
from vidcap.tracking.store import connected, tracking_uri


class Refusing(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_error(403)


@pytest.fixture
def refusal(tmp_path):
    def run(*options):
        message = invoke("run", *array_data(tmp_path), "--workspace", tmp_path / "ws", *options, status=1).stderr
        assert not (tmp_path / "ws/outputs/validate").exists()
        return message

    return lambda *options: run("--recipe", ROOT / "tests/arrays.yaml", *options)


def test_a_name_that_mlflow_does_not_take(refusal):
    assert "without / or :" in refusal("--name", "team/captioner")


def test_databricks(refusal, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    assert "does not support" in refusal()


@pytest.mark.skipif(bool(find_spec("dvc_gs")), reason="the package is installed")
def test_a_remote_without_its_package(refusal):
    assert "dvc-gs" in refusal("--remote", "gs://bucket/features").replace("_", "-")


def test_an_artifact_root_that_refuses(refusal, tmp_path, monkeypatch):
    with connected(tmp_path / "store", create=True), http_server(Refusing) as url:
        MlflowClient(uri := tracking_uri(tmp_path / "store")).create_experiment("vidcap", "s3://bucket/artifacts")
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        for name, value in {"MLFLOW_TRACKING_URI": uri, "MLFLOW_S3_ENDPOINT_URL": url, **keys}.items():
            monkeypatch.setenv(name, value)
        assert "cannot store files in s3://bucket/artifacts" in refusal()


def test_a_java_that_cannot_start(refusal, java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    assert "Java failed" in refusal()


def test_no_java_is_said_before_any_work(tmp_path, no_java):
    options = ["--captions", __file__, "--features", f"who={__file__}", "--recipe", "clip", "--workspace", tmp_path]
    assert "METEOR needs Java" in vidcap("run", *options, check=False, env=os.environ).stderr
    assert not (tmp_path / "outputs/validate").exists()


def test_the_estimate_leaves_out_the_time_to_start(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    counter = progress.Progress("frames", 800, "clip")
    for clock[0] in (70.0, 80.0, 90.0):  # after a slow start, a batch of 20 every ten seconds
        assert clock[0] > 80 or "left" not in str(counter)
        for _ in range(20):
            counter.update()
    assert str(counter) == "frames: 60 of 800 clips in 01:30, about 06:10 left"
