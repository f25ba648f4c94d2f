"""Filling the volume from a real S3 server. `make test-containers` runs this."""

import uuid

import boto3
import pytest
from servers import s3_store

from vidcap.errors import VidcapError
from vidcap.stages.fetch import fetch
from vidcap.storage import files_under


@pytest.fixture(scope="module")
def s3():
    with s3_store() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="data")
        yield client


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


def upload(s3, prefix, files):
    for name, content in files.items():
        s3.put_object(Bucket="data", Key=f"{prefix}/{name}", Body=content)


def contents(folder):
    return {name: path.read_bytes() for name, path in files_under(folder).items()}


def test_a_prefix_becomes_a_folder_and_an_object_a_file(s3, prefix, tmp_path):
    clips = {"a.mp4": b"a", "more/b ${x}+é.mp4": b"b"}
    upload(s3, f"{prefix}/videos", clips)
    upload(s3, prefix, {"videos-old/c.mp4": b"c", "videos.json": b"{}"})
    assert contents(fetch(f"s3://data/{prefix}/videos", tmp_path)) == clips
    assert contents(fetch(f"s3://data/{prefix}/videos/", tmp_path)) == clips
    captions = fetch(f"s3://data/{prefix}/videos.json", tmp_path)
    assert (captions.name, captions.read_bytes()) == ("videos.json", b"{}")


def test_changed_data_at_the_same_url_is_never_stale(s3, prefix, tmp_path, capsys):
    before = {"kept": b"1", "changed": b"2", "removed": b"3"}
    upload(s3, prefix, before)
    first = fetch(f"s3://data/{prefix}", tmp_path)
    assert fetch(f"s3://data/{prefix}", tmp_path) == first
    assert capsys.readouterr().err.count("Downloading") == 1

    upload(s3, prefix, {"changed": b"4", "new": b"5"})
    s3.delete_object(Bucket="data", Key=f"{prefix}/removed")
    assert contents(fetch(f"s3://data/{prefix}", tmp_path)) == {"kept": b"1", "changed": b"4", "new": b"5"}
    assert "Downloading 2 of 3" in capsys.readouterr().err
    assert contents(first) == before  # a run that is under way keeps its data


def test_more_objects_than_one_page_lists(s3, prefix, tmp_path):
    files = {f"{number}.npy": str(number).encode() for number in range(1005)}
    upload(s3, prefix, files)
    assert contents(fetch(f"s3://data/{prefix}", tmp_path)) == files


@pytest.mark.parametrize(("url", "message"), [("s3://data/absent", "nothing at"), ("s3://absent/x", "NoSuchBucket")])
def test_missing_data_is_named(s3, tmp_path, url, message):
    with pytest.raises(VidcapError, match=message):
        fetch(url, tmp_path)


def test_the_store_refuses_a_wrong_key(s3, prefix, tmp_path, monkeypatch):
    upload(s3, prefix, {"a": b"a"})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(VidcapError, match="SignatureDoesNotMatch"):
        fetch(f"s3://data/{prefix}", tmp_path)
