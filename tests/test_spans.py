"""A span of a long video is a clip like any other, and the video is decoded once for all of its spans."""

import os
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ffmpeg, frame_number, invoke, invoke_json, write_csv, write_video

from vidcap.data import sharing
from vidcap.data.clip_tasks import clip_results, decoding_order
from vidcap.data.pyav_reader import PyAVReader
from vidcap.data.sharing import SharedDecoding
from vidcap.data.video import Clip, Fit, duration, read_frames, sample_frames
from vidcap.data.workers import WorkerLost, with_retry
from vidcap.errors import ClipError
from vidcap.tracking.data_changes import Change, list_changes

CONTAINERS = {"a.mp4": {}, "a.flv": {}, "unindexed.mkv": {"live": "1"}, "a.ts": {}, "a.avi": {}}
READS = {"every": read_frames, "sampled": partial(sample_frames, fit=Fit(), frames=3)}


@pytest.fixture(scope="module")
def long_videos(tmp_path_factory):
    """A minute each, at ten numbered frames a second."""
    folder = tmp_path_factory.mktemp("long")
    return {
        name: write_video(folder / name, 600, size=(64, 32), key_every=25, **each) for name, each in CONTAINERS.items()
    }


def numbers(read, clip):
    return [frame_number(frame) for frame in read(clip)]


def together(read, clips):
    shared = SharedDecoding(clips)
    return [numbers(read, replace(clip, shared=(shared, at))) for at, clip in enumerate(clips)]


@given(
    st.sampled_from(list(CONTAINERS)),
    st.lists(st.tuples(st.integers(0, 599), st.integers(1, 90)), min_size=1, max_size=6).map(sorted),
    st.sampled_from([20_000, 2**28]),
)
def test_each_span_gets_its_own_frames_whatever_shares_its_decoding(long_videos, name, spans, room):
    clips = [Clip(long_videos[name], start=first / 10, end=(first + count) / 10) for first, count in spans]
    frames = [range(first, min(first + count, 600)) for first, count in spans]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharing, "MAX_WAITING_BYTES", room)
        assert together(READS["every"], clips) == [list(each) for each in frames]
        assert together(READS["sampled"], clips) == [[each[len(each) * n // 6] for n in (1, 3, 5)] for each in frames]


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("read", READS)
def test_overlapping_spans_cost_one_decoding(long_videos, monkeypatch, name, read):
    decode, decoded = PyAVReader._decode, []
    monkeypatch.setattr(PyAVReader, "_decode", lambda *given: (decoded.append(1) or each for each in decode(*given)))
    clips = [Clip(long_videos[name], start=start, end=start + 6) for start in range(55)]
    assert all(together(READS[read], clips)) and 150 < len(decoded) <= 640


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_videos_duration_is_right_whether_or_not_it_is_stated(long_videos, name):
    assert duration(Clip(long_videos[name])) == pytest.approx(60, abs=0.01)


def test_a_span_has_the_size_of_its_own_frames(tmp_path):
    parts = [write_video(tmp_path / f"{width}.ts", 20, size=(width, 32)) for width in (64, 128)]
    (listing := tmp_path / "parts.txt").write_text("".join(f"file '{part.name}'\n" for part in parts))
    joined = ffmpeg("-f", "concat", "-i", listing, "-c", "copy", tmp_path / "joined.ts")
    clips = [Clip(joined, start=0, end=2), Clip(joined, start=2, end=4)]
    shared = SharedDecoding(clips)
    for at, part in enumerate(parts):
        assert np.array_equal(list(read_frames(replace(clips[at], shared=(shared, at)))), list(read_frames(part)))


def first_frame(clip):
    if clip.start == 7:
        raise ClipError("unlucky")
    if clip.start == 13:
        os.kill(os.getpid(), 9)
    return frame_number(next(read_frames(clip))), os.getpid()


def test_a_worker_takes_all_spans_of_a_video_and_a_failure_costs_only_that_video(long_videos):
    clips = [Clip(long_videos["a.mp4"], start=start, end=30) for start in (9, 7, 1)]
    clips += [Clip(long_videos["a.flv"], start=start, end=30) for start in range(12, 20)] + clips[:1]
    clips = [clips[at] for at in decoding_order(clips)]
    found = dict(with_retry(lambda each: clip_results([(first_frame, clip) for clip in each]), clips))
    assert [found[at][0] for at in (0, 2, 3, 4)] == [10, 90, 90, 120] and str(found[1]) == "unlucky"
    assert found[0][1] == found[3][1] and all(isinstance(found[at], WorkerLost) for at in range(5, 12))


HEADER = ("video", "split", "start", "end", "caption")


@pytest.fixture
def validate(tmp_path):
    for number, name in enumerate(("a.mp4", "b.flv", "c_000010_000020.mp4", "d_0.5_2.mp4")):
        write_video(tmp_path / "videos" / name, first=3000 * number + 1000)

    def run(*rows, command=invoke_json, status=0):
        captions = write_csv(
            tmp_path / "c.csv", [("a", "train", 0, 1, "a cat"), ("b", "val", 0, 3, "a dog"), *rows], HEADER
        )
        options = ["--videos", tmp_path / "videos", "--captions", captions, "--set", "validate.max_excluded=1"]
        return command("validate", *options, "--workspace", tmp_path / "ws", status=status)

    return run


def test_validate_counts_spans_and_sets_aside_those_outside_their_video(validate):
    times = [(1, 3.04), (2, 4), (3.1, 3.3), (2, 1), (-1, 1), ("", "")]
    rows = [("a", "", start, end, "a pet") for start, end in times]
    report = validate(*rows, ("c", "test", 10, 20, "a cow"), ("d", "test", 0.5, 2, "a hen"))
    assert (report["clips"], report["splits"]) == (6, {"train": 3, "val": 1, "test": 2})
    reasons = {clip["id"]: clip["reason"] for clip in report["excluded"]}
    causes = {"a_2_4": "which lasts 3.00 s", "a_3.1_3.3": "past the end", "a_2_1": "not end after", "a_-1_1": "before"}
    assert reasons.keys() == causes.keys() and all(causes[clip] in reasons[clip] for clip in causes)
    shown = {
        "id": "a_0_1",
        "video": "a",
        "start": 0,
        "end": 1,
        "split": "train",
        "category": None,
        "captions": ["a cat"],
    }
    assert report["preview"][1] == shown
    printed = validate(command=invoke).stdout
    assert "times from 'start' and 'end'" in printed and "0 to 3 s  val" in printed


def test_no_part_of_a_held_out_video_is_trained_on(validate, tmp_path):
    assert "more than one split: a (test and train)" in validate(("a", "test", 1, 2, "a pet"), status=1)["errors"][0]
    shutil.copyfile(tmp_path / "videos/b.flv", tmp_path / "videos/same.flv")
    ffmpeg("-i", tmp_path / "videos/b.flv", tmp_path / "videos/saved.mp4")
    report = validate(*((video, "train", start, 2, "a pup") for video in ("same", "saved") for start in (0, 1)))
    assert [clip["id"] for clip in report["excluded"]] == ["same_0_2", "same_1_2", "saved_0_2", "saved_1_2"]


def clip(*captions, split="train", content="1"):
    return {"split": split, "category": None, "captions": list(captions), "hash": content}


def test_changes_are_listed_by_clip_and_caption():
    before = {"a": clip("a cat sits", "it rains", "the same"), "b": clip("x", "y"), "c": clip("gone"), "d": clip("z")}
    after = {"a": clip("the same", "two men row", "a cat sleeps"), "b": clip("y", "x"), "e": clip("new", "too")}
    assert list_changes(before, after | {"d": clip("z", split="val", content="2")}) == [
        Change("a", "caption edited", "a cat sits", "a cat sleeps"),
        Change("a", "caption removed", "it rains"),
        Change("a", "caption added", after="two men row"),
        Change("c", "clip removed", "train: gone"),
        Change("d", "content changed", "1", "2"),
        Change("d", "split changed", "train", "val"),
        Change("e", "clip added", after="train: new (and 1 more)"),
    ]
