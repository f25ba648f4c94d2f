"""Shots, and long videos in parts."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pytest
from archives import VIDEO_MODEL, Work, film, scenes
from hypothesis import given, settings
from hypothesis import strategies as st
from support import frame_number, invoke, invoke_json, numbered_frame

from vidcap import Captioner
from vidcap.data import clip_tasks
from vidcap.data import shots as module
from vidcap.data.shots import LONGEST, SHORTEST, shots
from vidcap.data.video import AS_SHOWN, Clip, Fit, Sampling, sample_together, spans
from vidcap.errors import ClipError
from vidcap.hardware import cores


def times(path):
    return [(clip.start, clip.end) for clip, _ in shots([], path)]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.flv", "flv"), ("a.wmv", "wmv2")])
def test_cuts_are_found_to_the_frame(tmp_path, name, codec):
    assert times(film(tmp_path / name, scenes([12, 31, 7, 20]), codec=codec)) == [
        (0, 1.2),
        (1.2, 4.3),
        (4.3, 5),
        (5, 7),
    ]


@settings(max_examples=15)
@given(st.lists(st.integers(1, 12) | st.integers(280, 480), min_size=1, max_size=5))
def test_shots_tile_the_video_and_none_is_very_short_or_very_long(tmp_path_factory, lengths):
    found = list(shots([], film(tmp_path_factory.getbasetemp() / "tiled.mp4", scenes(lengths))))
    clips, total = [clip for clip, _ in found], sum(lengths) / 10
    assert [last for _, last in found] == [False] * (len(found) - 1) + [True]
    assert (clips[0].start, clips[-1].end) == (0, total) and all(a.end == b.start for a, b in pairwise(clips))
    assert all(min(SHORTEST, total) - 1e-6 <= clip.end - clip.start <= LONGEST + 1e-6 for clip in clips)
    clear = [end / 10 for end, pair in zip(accumulate(lengths), pairwise(lengths), strict=False) if min(pair) >= 5]
    assert set(clear) <= {clip.start for clip in clips}


def test_a_raised_frame_rate_makes_no_cuts(tmp_path):
    picture = next(scenes([1]))
    assert len(times(film(tmp_path / "a.mp4", (np.roll(picture, n // 3 * 6, axis=1) for n in range(90)), fps=30))) == 1


def test_a_shot_brings_the_frames_that_its_span_has(tmp_path):
    samplings = [Sampling(Fit(scale=24, crop=24), 8), Sampling(Fit(stretch=(20, 20)), fps=2)]
    found = list(shots(samplings, film(tmp_path / "a.mp4", scenes([9, 350, 21]), fps=10)))
    assert len(found) == 4
    for clip, _ in found:
        brought, decoded = (
            sorted(sample_together(each, samplings), key=lambda pair: pair[0])
            for each in (clip, replace(clip, sampled={}))
        )
        assert np.array_equal(*(np.concatenate([frame.ravel() for _, frame in each]) for each in (brought, decoded)))


def test_frames_too_large_to_hold_are_thinned_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_WAITING_BYTES", 64 * 2 * 128 * 96)
    sampling, video = Sampling(AS_SHOWN, 8), film(tmp_path / "a.mp4", map(numbered_frame, range(256)))
    monkeypatch.setattr(module.AdaptiveDetector, "process_frame", lambda *_: [])
    ((clip, _),) = shots([sampling], video)
    behind = np.arange(16, 256, 32) - [frame_number(frame) for frame in clip.sampled[sampling]]
    assert behind.any() and behind.min() >= 0 and behind.max() <= 256 / 32


@pytest.fixture
def decodings(monkeypatch):
    """For each task that a pass gives to a worker, which then opens its video anew, the number of its clips."""
    runs, streams = [], clip_tasks.streams
    monkeypatch.setattr(
        clip_tasks, "streams", lambda work, tasks, *rest: runs.extend(map(len, tasks)) or streams(work, tasks, *rest)
    )
    Work(monkeypatch, batch=4)
    return runs


def test_shots_are_captioned_from_the_detectors_decoding_as_their_spans_would_be(tmp_path, decodings):
    video = film(tmp_path / "a.mp4", [*scenes([10] * 5), *[np.zeros((48, 64, 3), np.uint8)] * 10])
    rows = invoke_json("caption", video, "--shots", "--model", VIDEO_MODEL)
    assert not decodings and [row["confidence"] > 0 for row in rows] == [True] * 5 + [False]
    assert rows == invoke_json("caption", video, "--every", 1, "--model", VIDEO_MODEL)


@pytest.mark.parametrize("option", [["--every", 1], ["--shots"]])
def test_more_batches_of_spans_do_not_decode_a_video_more_often(tmp_path, decodings, tiny_run, option):
    """This model has trajectories, which need every frame."""
    counts = []
    for length in (4, 20):
        video = film(tmp_path / f"{length}.flv", scenes([10] * length), codec="flv")
        assert len(invoke_json("caption", video, *option, "--workspace", tiny_run.workspace)) == length
        counts.append(len(decodings))
        assert sum(decodings) == 3 * length  # frames, trajectories and the check for a blank picture
        decodings.clear()
    assert counts[1] <= counts[0] + max(0, cores() - 4)  # trajectories are spread over the cores


def test_a_video_that_is_cut_short_keeps_its_shots_and_gets_an_error(tmp_path):
    video = film(tmp_path / "a.mkv", scenes([20] * 12))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    *rows, last = invoke_json("caption", video, "--shots", "--model", VIDEO_MODEL, status=1)
    assert rows and all("caption" in row for row in rows) and "cut short" in last["error"]
    assert "not both" in invoke("caption", video, "--shots", "--every", 1, status=1).stderr


def test_a_failed_span_or_clip_leaves_its_neighbours_in_place(tmp_path, monkeypatch):
    Work(monkeypatch, batch=2)
    captioner, video = Captioner.load(VIDEO_MODEL), film(tmp_path / "a.mp4", scenes([10] * 5))
    clips = [Clip(tmp_path / "missing.mp4"), *spans(video, 5, 1)[::-1], Clip(tmp_path / "missing.mp4")]
    first, *together, last = captioner.explain(clips)
    assert isinstance(first, ClipError) and isinstance(last, ClipError)
    assert [each.confidence for each in together] == [
        next(captioner.explain([clip])).confidence for clip in clips[1:-1]
    ]
