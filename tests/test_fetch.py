"""Fetching from S3, against a stand-in that holds keys which a real store's file system could not."""

from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from support import http_server

from vidcap.data.captions import read_captions
from vidcap.errors import VidcapError
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.jobs import make_cluster_job
from vidcap.stages.fetch import fetch, fetch_job
from vidcap.storage import files_under


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    def run(objects, drops=0, job=None):
        dropped = []

        class Store(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                if "list-type" in url.query:
                    keys = [key for key in sorted(objects) if key.startswith(parse_qs(url.query)["prefix"][0])]
                    rows = (f"<Key>{key}</Key><ETag>1</ETag><Size>{len(objects[key])}</Size>" for key in keys)
                    listing = "".join(f"<Contents>{row}</Contents>" for row in rows)
                    body = sent = f"<ListBucketResult>{listing}</ListBucketResult>".encode()
                else:
                    body = sent = objects[unquote(url.path).removeprefix("/data/")]
                    if len(dropped) < drops:
                        dropped.append(sent := body[:1])
                self.send_response(200)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(sent)

        with http_server(Store) as url:
            for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}.items():
                monkeypatch.setenv(f"AWS_{name}", value)
            if job:
                return fetch_job(job, tmp_path)
            return {name: path.read_bytes() for name, path in files_under(fetch("s3://data/clips", tmp_path)).items()}

    return run


def test_folder_markers_without_a_slash_are_no_files(fetched):
    objects = {"clips": b"", "clips/": b"", "clips/a": b"", "clips/a/x": b"1", "clips/empty": b"", "clips//y": b"2"}
    assert fetched(objects) == {"a/x": b"1", "empty": b"", "y": b"2"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["a//x", "a/x"], "are one file name"),
        (["a", "a/x"], "both a file and a folder"),
        (["a/"], "cannot be a file's"),
    ],
)
def test_objects_that_cannot_all_be_files_are_named(fetched, keys, cause):
    with pytest.raises(VidcapError, match=cause):
        fetched({f"clips/{key}": b"content" for key in keys})


def test_a_dropped_connection_is_tried_again_but_not_for_ever(fetched):
    with pytest.raises(VidcapError, match="Cannot fetch"):
        fetched({"clips/x": b"content"}, drops=99)
    assert fetched({"clips/x": b"content"}, drops=2) == {"x": b"content"}


def test_caption_files_keep_the_folders_that_name_their_splits(fetched):
    keys = ["set/train/metadata.csv", "set/test/metadata.csv"]
    job = make_cluster_job(load_cluster(), videos="s3://data/set", captions=[f"s3://data/{key}" for key in keys])
    copied = fetched(dict.fromkeys(keys, b"file_name,text\n1.mp4,a cat\n"), job=job)
    clips = read_captions([Path(path) for path in copied.captions], copied.reading)
    assert {name: clip.splits for name, clip in clips.items()} == {"train/1": {"train"}, "test/1": {"test"}}
