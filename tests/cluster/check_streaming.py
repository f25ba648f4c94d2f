"""Captioning a prefix of a real S3 server into a table there."""

from pathlib import Path

import boto3
import pytest
from archives import VIDEO_MODEL, shapes
from servers import s3_store

from vidcap.archive import s3
from vidcap.archive.captioning import Options
from vidcap.archive.reading import read_rows
from vidcap.errors import VidcapError
from vidcap.stages import sharded_captioning as steps
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import files_under


def test_one_shard_and_four_write_the_same_object_and_a_stale_writer_is_refused(tmp_path, monkeypatch):
    names = ["a.mp4", "b ${x}+é.mp4", *(f"more/{number}.mp4" for number in range(5))]
    with s3_store() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="data")
        for name, path in files_under(shapes(tmp_path / "clips", names)).items():
            client.upload_file(str(path), "data", f"in/{name}")
        for run, count in enumerate((1, 4, 4)):  # the last finds the table there
            layout, out = Layout(tmp_path / f"runs/{run}", tmp_path / "state", tmp_path), f"s3://data/{count}.parquet"
            steps.survey(
                layout, steps.Request(videos="s3://data/in", out=out, model=str(VIDEO_MODEL), options=Options())
            )
            for index in range(count):
                steps.caption_shard(layout, index, count)
            assert steps.merge(layout) == {"videos": 7, "failed": 0}
            s3.download_table(out, tmp_path / f"{run}.parquet")
        for etag in (None, '"older"'):
            with pytest.raises(VidcapError, match="PreconditionFailed"):
                s3.upload_table(Path(__file__), out, etag)
    assert len({(tmp_path / f"{run}.parquet").read_bytes() for run in range(3)}) == 1
    assert [row["video"] for row in read_rows(tmp_path / "0.parquet", "parquet")] == [
        f"s3://data/in/{n}" for n in names
    ]
