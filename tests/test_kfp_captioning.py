"""The captioning pipeline's steps, against a stand-in for S3. tests/release/check_archive.py runs them under KFP."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import yaml
from archives import VIDEO_MODEL, Work, registered, shapes
from kubeflow import stand_in
from support import http_server, invoke

from vidcap.archive import s3
from vidcap.archive.captioning import Options
from vidcap.errors import VidcapError
from vidcap.pipelines.captioning import compile_captioning, parameters_of
from vidcap.pipelines.cluster import load_cluster
from vidcap.stages import sharded_captioning as steps
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import files_under

NAMES = [f"{folder}{number}.mp4" for folder in ("", "a/", "a-b/") for number in range(3)]


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch, batch=2)


class Run:
    def __init__(self, volume, videos, out, **fields):
        self.layout = Layout(volume / "runs/one", volume / "state", volume)
        fields = {"model": str(VIDEO_MODEL), "options": Options()} | fields
        steps.survey(self.layout, steps.Request(videos=str(videos), out=str(out), **fields))

    def shards(self, count):
        for index in range(count):
            steps.caption_shard(self.layout, index, count)
        return self

    def merge(self):
        return steps.merge(self.layout)


@pytest.fixture
def bucket(monkeypatch):
    """Its objects by key, and the keys of the videos that were downloaded."""
    objects, downloads = {}, []

    def etag(key):
        return f'"{hashlib.md5(objects[key]).hexdigest()}"' if key in objects else None

    class Store(BaseHTTPRequestHandler):
        @property
        def key(self):
            return unquote(urlsplit(self.path).path).removeprefix("/data/")

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", etag(self.key))
            self.end_headers()
            self.wfile.write(body * (self.command != "HEAD"))

        def do_GET(self):
            if prefix := parse_qs(urlsplit(self.path).query).get("prefix"):
                keys = (key for key in sorted(objects) if key.startswith(prefix[0]))
                rows = (f"<Key>{key}</Key><ETag>{etag(key)}</ETag><Size>{len(objects[key])}</Size>" for key in keys)
                listing = "".join(f"<Contents>{row}</Contents>" for row in rows)
                self.answer(200, f"<ListBucketResult>{listing}</ListBucketResult>".encode())
            elif self.key in objects:
                downloads.extend([self.key] * (self.command == "GET" and self.key.endswith(".mp4")))
                self.answer(200, objects[self.key])
            else:
                self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")

        do_HEAD = do_GET

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["If-Match"] != etag(self.key):
                return self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
            objects[self.key] = body
            self.answer(200)

    with http_server(Store) as url:
        variables = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
        for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        s3._client.cache_clear()
        yield objects, downloads
        s3._client.cache_clear()


def test_any_number_of_shards_writes_the_table_of_one_machine_and_a_retry_repeats_nothing(tmp_path, work, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    clips = shapes(tmp_path / "clips", NAMES)
    (clips / "broken.mp4").touch()
    invoke("caption", clips, "--every", 1, "--model", VIDEO_MODEL, "--out", tmp_path / "local.csv", status=1)
    work.taken()
    run, work.stop_at = Run(tmp_path, clips, tmp_path / "four.csv", options=Options(every=1.0)), 7
    with pytest.raises(KeyboardInterrupt):
        run.shards(4)
    assert run.shards(4).merge() == {"videos": 10, "failed": 1} and work.taken() == 18
    assert (tmp_path / "four.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_a_prefix_is_streamed_and_a_later_run_takes_only_what_changed(tmp_path, bucket, work, monkeypatch):
    objects, downloads = bucket
    objects |= {f"in/{name}": path.read_bytes() for name, path in files_under(shapes(tmp_path / "c", NAMES)).items()}
    objects |= {"in/0.jpg": b"a thumbnail", "in/a/": b"", "in/.trash/x.mp4": b"x", "inner/x.mp4": b"x"}
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    held = []
    work.meanwhile = dict.fromkeys(range(9), lambda: held.append(len(files_under(scratch))))

    def rows():
        return [json.loads(line) for line in objects["out.jsonl"].splitlines()]

    Run(tmp_path, "s3://data/in", "s3://data/out.jsonl").shards(2).merge()
    assert [row["video"] for row in rows()] == [f"s3://data/in/{name}" for name in NAMES] and max(held) == 2
    downloads.clear()
    objects["in/1.mp4"], objects["in/moved.mp4"] = objects["in/0.mp4"], objects.pop("in/2.mp4")
    run = Run(tmp_path, "s3://data/in/", "s3://data/out.jsonl").shards(3)
    objects["out.jsonl"] = objects["out.jsonl"].replace(b"A Red square!", b"mine", 1)
    run.merge()
    assert downloads == ["in/1.mp4"] and [row["caption"] for row in rows()[:2]] == ["mine", "A Red square!"]
    assert len(rows()) == 9 and rows()[-1]["video"].endswith("moved.mp4")
    with pytest.raises(VidcapError, match="PreconditionFailed"):
        s3.upload_table(Path(__file__), "s3://data/out.jsonl", '"older"')


def test_an_alias_is_looked_up_once_and_another_version_is_refused_before_any_work(tmp_path, monkeypatch, work):
    folders = {str(number): registered(tmp_path / f"v{number}", number) / "artifacts/model" for number in (1, 2)}
    aliases = {"champion": "1"}
    monkeypatch.setattr(steps, "locate", lambda model, *_: (folders[n := aliases.get(model, model)], int(n)))
    clips, out = shapes(tmp_path / "clips", NAMES[:2]), tmp_path / "out.json"
    run, aliases["champion"] = Run(tmp_path, clips, out, model="champion"), "2"
    run.shards(3).merge()
    assert [row["version"] for row in json.loads(out.read_text())] == [1, 1]
    with pytest.raises(VidcapError, match="by version 1, and this is version 2"):
        Run(tmp_path, clips, out, model="champion")
    out.write_text('{"mine": 1}')
    with pytest.raises(VidcapError, match="not a table that `vidcap caption --out` wrote"):
        Run(tmp_path, clips, out, model="champion")


def test_shards_get_the_stores_keys_only_to_stream_from_it():
    request = steps.Request(videos="/data/in", out="/data/out.csv", options=Options())
    for from_s3 in (False, True):
        graph, platform = yaml.safe_load_all(compile_captioning(load_cluster(), from_s3))
        pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        keyed = {name for name, pod in pods.items() if "vidcap-s3" in json.dumps(pod)}
        assert keyed == {"exec-survey", "exec-merge", *["exec-caption"] * from_s3}
        assert graph["root"]["inputDefinitions"]["parameters"].keys() == parameters_of(request, 4).keys()


@pytest.mark.parametrize(
    ("videos", "out", "cause"),
    [
        ("clips", "/data/a.csv", "No pod can open 'clips'"),
        ("/data/in", "/data/a.srt", "must end in one of"),
        ("/data/{{x}}", "/data/a.csv", "placeholder"),
        ("s3://key:secret@data/in", "/data/a.csv", "may hold no key"),
    ],
)
def test_a_bad_request_is_refused_before_the_server_is_asked(videos, out, cause):
    with http_server(BaseHTTPRequestHandler) as url:
        refusal = invoke("submit-captioning", videos, "--out", out, "--host", url, status=1).stderr
    assert cause in refusal and "secret" not in refusal


def test_a_schedule_carries_the_request_and_leaves_the_alias_to_each_run(monkeypatch):
    command = ["submit-captioning", "s3://data/in", "--out", "/data/out.parquet", "--shots", "--shards", 4]
    with stand_in(monkeypatch) as kubeflow:
        invoke(*command, "--schedule", "0 3 * * *", "--host", kubeflow.url)
    (schedule,) = kubeflow.created["recurringruns"]
    expected = {"videos": "s3://data/in", "out": "/data/out.parquet", "model": "champion", "shots": True, "shards": 4}
    assert schedule["runtime_config"]["parameters"].items() >= expected.items()
    assert "name: vidcap-captioning" in kubeflow.pipeline_of(schedule)
