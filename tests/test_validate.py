import shutil

import numpy as np
import pytest
from support import invoke, invoke_json, vidcap, write_csv, write_video

from vidcap.stages.helpers import video_checks


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for number in range(22):
        write_video(folder / f"c{number}.mp4", 2, first=2 * number)
    return folder


@pytest.fixture
def videos(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "videos")


ROWS = [(f"c{n}", "val" if n < 2 else "test" if n < 4 else "train", "a clip") for n in range(22)]


@pytest.fixture
def validate(tmp_path, videos):
    def run(rows=ROWS, *options, status=0, **table):
        captions = write_csv(tmp_path / "captions.csv", rows, **table)
        where = ["--videos", videos, "--captions", captions, "--workspace", tmp_path / "ws"]
        return invoke_json("validate", *where, *options, status=status)

    return run


def test_one_bad_clip_is_set_aside_and_too_many_stop_the_run(validate, videos):
    (videos / "c5.mp4").write_text("<html>gone</html>")
    report = validate()
    assert (report["clips"], report["captions"], report["splits"]) == (21, 21, {"train": 17, "val": 2, "test": 2})
    assert report["excluded"] == [
        {"id": "c5", "reason": f"{videos}/c5.mp4: not a video: it holds a web page or other markup"}
    ]
    assert "without the category" in report["notes"][0]

    (videos / "c6.mp4").unlink()
    report = validate(status=1)
    assert not report["ok"] and [clip["id"] for clip in report["excluded"]] == ["c5", "c6"]
    assert validate(ROWS, "--set", report["errors"][0].split("--set ")[1])["ok"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ROWS, ("c0", "train", "again")], "more than one split: c0 (train and val)"),
        (ROWS[2:], "The val split is empty"),
        (ROWS[:4], "The train split is empty"),
        ([*ROWS[1:], ("c0", "", "a clip")], "these have none: c0"),
        ([*ROWS[1:], ("c0", "trian", "a clip")], "Unknown split: 'trian' (clip c0)"),
    ],
)
def test_a_broken_split_is_refused_before_any_decoding(validate, monkeypatch, rows, cause):
    monkeypatch.delattr(video_checks, "signature_of")
    assert cause in validate(rows, status=1)["errors"][0]


@pytest.mark.parametrize(
    ("caption", "cause"),
    [
        ("ผู้ชายกำลังร้องเพลงอยู่บนเวที", "cannot be split into words"),
        ("word " * 500, "past the limit of 2,000"),
        ("...", "no caption"),
    ],
)
def test_a_clip_with_an_unusable_caption_is_set_aside(validate, caption, cause):
    (excluded,) = validate([*ROWS[:-1], ("c21", "train", caption)])["excluded"]
    assert excluded["id"] == "c21" and cause in excluded["reason"]


def test_the_training_copy_of_a_held_out_clip_is_set_aside(validate, videos):
    shutil.copyfile(videos / "c2.mp4", videos / "c9.mp4")
    (excluded,) = validate()["excluded"]
    assert excluded["id"] == "c9" and "duplicate of c2 (test)" in excluded["reason"]


def test_without_a_split_column_the_ids_decide(validate):
    report = validate([(clip, caption) for clip, _, caption in ROWS], header=("video_id", "caption"))
    assert report["ok"] and sum(report["splits"].values()) == 22 and "no splits" in report["notes"][0]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_arrays_are_set_aside_and_none_is_unpickled(tmp_path):
    (folder := tmp_path / "arrays").mkdir()
    for number in range(22):
        np.save(folder / f"c{number}.npy", np.full((2, 4), number))
    np.save(folder / "c5.npy", np.array([Payload(tmp_path / "ran")], dtype=object), allow_pickle=True)
    np.save(folder / "c6.npy", [np.nan] * 4)
    np.save(folder / "c7.npy", np.ones(5))
    (folder / "c8.npy").write_bytes((folder / "c8.npy").read_bytes()[:-9])
    options = [
        "--captions",
        write_csv(tmp_path / "c.csv", ROWS),
        "--features",
        f"x={folder}",
        "--workspace",
        tmp_path / "ws",
    ]
    reasons = [clip["reason"] for clip in invoke_json("validate", *options, status=1)["excluded"]]
    causes = ["cannot be read", "NaN", "have 5 numbers", "cannot be read"]
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True))
    assert not (tmp_path / "ran").exists()


def test_someone_elses_folder_is_not_taken_for_a_workspace(tmp_path):
    (tmp_path / "dvc.yaml").write_text("mine")
    assert "would overwrite its dvc.yaml" in invoke("run", "--demo", "--workspace", tmp_path, status=1).stderr
    assert (tmp_path / "dvc.yaml").read_text() == "mine"


@pytest.mark.parametrize("manifest", ["[]", "{", '{"kind": "theirs"}'])
def test_someone_elses_manifest_is_refused(tmp_path, manifest):
    (tmp_path / "manifest.json").write_text(manifest)
    assert "is not a vidcap workspace" in invoke("run", "--demo", "--workspace", tmp_path, status=1).stderr
    assert "not a complete vidcap model" in invoke("caption", "a.mp4", "--model", tmp_path, status=1).stderr


def test_too_few_clips_or_words_are_named_before_training(validate):
    rows = [(clip, split, f"a clip of {clip}") for clip, split, _ in ROWS]
    notes = " ".join(validate(rows, "--recipe", "lstm")["notes"])
    assert "Too few validation clips: there are 2" in notes and "only the 3 words" in notes and "25% of the" in notes
    for enough in (validate(ROWS, "--recipe", "lstm"), validate(rows)):  # the default recipe knows its language
        assert "Too few words" not in " ".join(enough["notes"])


def test_an_id_cannot_act_on_the_terminal(tmp_path, videos, no_java):
    captions = write_csv(tmp_path / "c.csv", [*ROWS, *((f"\x1b[2J\x07{n}", "train", "a clip") for n in range(2))])
    options = ["--videos", videos, "--captions", captions, "--recipe", "quick", "--workspace", tmp_path / "ws"]
    done = vidcap("run", *options, check=False)
    assert r"\x1b[2J\x07" in done.stderr and not {"\x1b", "\x07"} & set(done.stderr)


def test_a_file_that_was_away_for_a_moment_is_not_remembered_as_bad(validate, videos, monkeypatch):
    decode = video_checks.with_retry

    def while_away(*arguments):
        (videos / "c5.mp4").rename(videos / ".away")
        yield from decode(*arguments)
        (videos / ".away").rename(videos / "c5.mp4")

    with monkeypatch.context() as patch:
        patch.setattr(video_checks, "with_retry", while_away)
        assert [clip["id"] for clip in validate()["excluded"]] == ["c5"]
    assert validate()["excluded"] == []
