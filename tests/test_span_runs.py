"""Two runs on spans of the demo's clips, joined into a few long videos. The stages run in this process."""

import csv
import uuid

import numpy as np
import pytest
from support import TINY, ffmpeg, write_csv

from vidcap.data.demo import demo_data
from vidcap.data.video import Clip
from vidcap.features.passes import run_pass
from vidcap.features.table import FeatureTable
from vidcap.recipes.job import make_job
from vidcap.stages import wiring
from vidcap.stages.codebooks import videos_by_hash, with_codebooks
from vidcap.stages.extract import fill_shard
from vidcap.stages.graph import STAGES
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.tracking.evaluation import Evaluation

HEADER = ("video", "split", "start", "end", "caption")
VIDEOS = {"one.mp4": ("train", 0), "two.flv": ("train", 48), "three.mkv": ("val", 0)}  # each has 48 clips of 2 s


def run(folder, rows):
    job = make_job(videos=folder / "videos", captions=[write_csv(folder / "c.csv", rows, HEADER)], recipe=str(TINY))
    layout = Layout.of_workspace(folder / "ws")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # which spares METEOR's start
        wiring.start(job, layout, uuid.uuid4().hex)
        for stage in STAGES:
            for item in stage.items(Plan.read(layout)):
                wiring.run_stage(layout, stage.name, item)
    return layout


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The run's folder and layout, its rows, and each span's own file."""
    folder = tmp_path_factory.mktemp("joined")
    clips, table = demo_data(folder / "demo")
    (folder / "videos").mkdir()
    rows, files, written = [], {}, list(csv.DictReader(table.read_text().splitlines()))
    for video, (split, offset) in VIDEOS.items():
        names = [f"synthetic_{split}_{offset + number:03}" for number in range(48)]
        (listing := clips / "list.txt").write_text("".join(f"file {name}.mp4\n" for name in names))
        ffmpeg("-f", "concat", "-i", listing, "-c", "copy", folder / "videos" / video)
        for at, name in enumerate(names):
            files[f"{video[:-4]}_{2 * at}_{2 * at + 2}"] = clips / f"{name}.mp4"
            rows += [(video, split, 2 * at, 2 * at + 2, row["caption"]) for row in written if row["video_id"] == name]
    return folder, run(folder, rows), rows, files


def test_spans_have_the_features_of_the_clips_that_were_joined(first):
    _, layout, _, files = first
    chosen = list(files)[::6]
    for name, extractor in with_codebooks(layout, Plan.read(layout).extractors).items():
        table = FeatureTable(layout.output("extract", name))
        for at, alone in run_pass({name: extractor}, [Clip(files[span]) for span in chosen]):
            np.testing.assert_allclose(table[chosen[at]], alone[name], rtol=0, atol=1e-6)


def test_a_shard_takes_whole_videos(first, monkeypatch):
    _, layout, _, _ = first
    shares = []
    monkeypatch.setattr("vidcap.stages.extract._fill", lambda cache, group, clips: shares.append(clips))
    monkeypatch.setattr("vidcap.stages.extract.write_json", lambda path, value: None)
    for index in range(2):
        fill_shard(layout, {"resnet": Plan.read(layout).extractors["resnet"]}, index, 2)
    assert shares[0] | shares[1] == videos_by_hash(layout) and sorted(map(len, shares)) == [48, 96]
    assert {clip.path for clip in shares[0].values()}.isdisjoint(clip.path for clip in shares[1].values())


def test_a_later_run_rescores_the_champion_on_new_spans_and_lists_the_changes(first, capfd):
    folder, layout, rows, _ = first
    assert (
        outputs.RESULT.read(layout)["promoted"] and "Changes since" not in outputs.REPORT_PAGE.path(layout).read_text()
    )
    champion = Evaluation.of_run(layout.workspace, outputs.RESULT.read(layout)["run_id"])
    elsewhere = outputs.SPANS.read(layout)["one_0_2"] | {"start": 0.5}
    assert champion.trained_on({"hash": "new", "label": "new", "span": elsewhere})
    assert not any(map(champion.trained_on, champion.val))

    edited = (*rows[4][:4], "a <b>red</b> circle moves right")
    run(folder, [edited, *rows[5:], ("three.mkv", "val", 2.1, 3.9, "a red circle moves right")])
    assert "resnet: extracting 1 clips" in capfd.readouterr().err
    assert "version 1 was rescored on 1 clips" in " ".join(outputs.RESULT.read(layout)["verdict"]["reasons"])
    page = outputs.REPORT_PAGE.path(layout).read_text().partition("Changes since the data of version 1")[2]
    assert "Caption edited: 1. Clip added: 1. Clip removed: 1." in page
    assert all(text in page for text in ("one_0_2", "three_2.1_3.9", "a &lt;b&gt;red&lt;/b&gt; circle"))
