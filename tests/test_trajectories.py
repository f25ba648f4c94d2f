"""Trajectories and their bag of features, through the public interface."""

import dataclasses
import os
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidcap.data.video import read_frames
from vidcap.features.kinds import Trajectories
from vidcap.features.trajectories import DESCRIPTORS, KINDS, encode, export, fit_codebooks, sample, spec, track
from vidcap.features.trajectories.backend import get_backend
from vidcap.features.trajectories.engine import run
from vidcap.features.trajectories.tracks import Tracker, measure
from vidcap.features.trajectories.window import Planes, Window

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the reference clips are absent")
quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def bench():
    return runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "trajectories.py"))


def waves(height, width, left, top, seed):
    rng = np.random.RandomState(seed)
    y, x = np.indices((height, width))
    angles, frequencies = rng.uniform(0, 2 * np.pi, 12), rng.uniform(0.2, 0.9, 12)
    parts = (
        np.sin(f * ((x - left) * np.cos(a) + (y - top) * np.sin(a)) + 7 * a)
        for a, f in zip(angles, frequencies, strict=True)
    )
    return np.repeat((128 + 16 * sum(parts)).clip(0, 255).astype(np.uint8)[..., None], 3, 2)


def scene(frames, pan=(0.6, -0.3), with_object=True, size=(72, 96)):
    for t in range(frames):
        frame = waves(*size, pan[0] * t, pan[1] * t, 0)
        if with_object:
            top = 2 * abs(t % 40 - 20)
            frame[top : top + 28, 10:38] = waves(28, 28, 0, 0, 1)
        yield frame


@pytest.fixture(scope="module")
def clip():
    return list(scene(40))


@pytest.fixture(scope="module")
def records(clip):
    return {kind: export(clip, kind) for kind in KINDS}


@pytest.fixture(scope="module")
def codebooks(records):
    return {kind: fit_codebooks(records[kind][:, 10:], 8, 0) for kind in KINDS}


def joined(blocks, kind):
    return np.concatenate([np.asarray(block[kind]) for block in blocks])


@needs_data
@pytest.mark.parametrize(
    ("name", "device"), [("cockatoo", "cpu"), ("plant", "cpu"), ("bunny", "cpu"), ("plant", "cpu:torch")]
)
def test_output_agrees_with_the_authors_programs(bench, name, device):
    folder = DATA / "trajectories"
    blocks = list(track(read_frames(folder / f"{name}.mp4"), KINDS, device))
    for kind in KINDS:
        assert not bench["misses"](bench["compare"](joined(blocks, kind), folder, f"{name}_{kind}"))
    assert bench["misses"](bench["compare"](joined(blocks, "dt"), folder, f"{name}_idt"))


@needs_data
def test_record_columns_agree_with_the_authors_programs():
    ours = export(read_frames(DATA / "trajectories" / "plant.mp4"), "dt")[:, :10]
    theirs = np.load(DATA / "trajectories" / "plant_dt.npz")["sample_info"]
    nearest = ours[[np.abs(ours - row).sum(1).argmin() for row in theirs]]
    assert np.median(np.abs(nearest - theirs), 0).max() < 1e-3


@needs_data
def test_a_linear_classifier_tells_actions_apart(bench):
    assert bench["action_accuracy"](DATA / "weizmann" / "videos", 32, "cpu") >= 0.9


# Add an entry for a new version; never edit an old one.
FINGERPRINTS = {
    1: [3.5758, 1.151, 0.0176, 0.2441, 0.4509, 0.3925, 0.3491, 0.324, -0.0088, 0.2588, 0.4264, 0.7967, 0.4217],
}


def test_results_change_only_with_the_version(clip, records):
    def digest(values):
        return float(values @ np.cos(np.arange(len(values))))

    blobs = np.random.RandomState(0).random_sample((60, 426))
    found = [digest(np.concatenate(list(fit_codebooks(blobs, 4, 0).values()), 1).ravel())]
    for kind in KINDS:
        found += [len(records[kind]) / 1000]
        found += [digest(records[kind][:, 10:][:, columns].mean(0)) for columns in DESCRIPTORS.values()]
    assert found == pytest.approx(FINGERPRINTS[Trajectories.VERSION], abs=2e-3)


def test_a_pan_gives_straight_tracks_that_idt_removes():
    frames = list(scene(20, with_object=False))
    found = export(frames, "dt")
    assert len(found) > 100
    np.testing.assert_allclose(np.median(found[:, 5]), 15 * np.hypot(0.6, 0.3), rtol=0.03)
    direction = np.array([0.6, -0.3]) / np.hypot(0.6, 0.3)
    np.testing.assert_allclose(np.median(found[:, 10:40], 0), np.tile(direction / 15, 15), atol=2e-3)
    np.testing.assert_allclose(found[:, 9], (found[:, 0] - 7.5) / 20)
    assert len(export(frames, "idt")) < 0.05 * len(found)


def test_idt_keeps_a_subset_of_the_tracks_with_the_same_hog(records):
    dt, idt = ({row[np.r_[:10, 40:136]].tobytes() for row in records[kind]} for kind in KINDS)
    assert idt and idt < dt


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_results_depend_neither_on_the_batch_nor_on_the_other_kind(clip, records, batch):
    blocks = list(run(dataclasses.replace(get_backend("cpu"), batch_frames=batch), clip, KINDS))
    for kind in KINDS:
        np.testing.assert_allclose(np.delete(joined(blocks, kind), 9, 1), np.delete(records[kind], 9, 1), atol=1e-5)


def one_by_one(flow, textured, starts):
    """The tracks of one level, by the method's own frame-by-frame description."""
    _, _, height, width = flow.shape
    live, finished = [], []
    for t in range(starts + 15):
        taken = {(int(path[-1][1]) // 5, int(path[-1][0]) // 5) for path in live}
        if t < starts:
            free = [(row, column) for row, column in np.argwhere(textured[t]) if (row, column) not in taken]
            live += [[np.float32([5 * column + 2, 5 * row + 2])] for row, column in free]
        for path in live:
            x, y = np.clip(np.rint(path[-1]).astype(int), 0, [width - 1, height - 1])
            path.append(path[-1] + flow[:, t, y, x])
        live = [path for path in live if 0 < path[-1][0] < width and 0 < path[-1][1] < height]
        finished += [path for path in live if len(path) == 16]
        live = [path for path in live if len(path) < 16]
    return np.reshape(finished, (-1, 16, 2))


@quick
@given(st.integers(0, 2**16), st.integers(32, 44), st.integers(32, 44), st.sampled_from([0.1, 1, 3]))
def test_batched_tracking_equals_tracking_frame_by_frame(seed, height, width, speed):
    rng, window = np.random.default_rng(seed), Window(get_backend("cpu"), spec.pyramid(height, width), 18)
    flow = rng.normal(0, speed, (2, window.slots, height, width)).astype(np.float32)
    texture = (rng.random((window.slots, height, width)) < 0.3).astype(np.float32)
    planes, tracker = (Planes(window), Planes(window)), Tracker(window)
    planes[0].levels[0][:], planes[1].levels[0][:] = flow
    tracker.offer(slice(None), 0, texture)
    tracks = tracker.start(0, 18, planes)
    expected = one_by_one(flow, texture[:, 2 : height // 5 * 5 : 5, 2 : width // 5 * 5 : 5], 18)
    np.testing.assert_array_equal(np.stack([tracks.x, tracks.y], 2), expected)


def test_pruning_rejects_static_erratic_and_jumping_tracks():
    t = np.arange(16.0)
    x = np.stack([t, 0.3 * t, 12 * t, 30 * (t > 7) + 0.1 * t, 15 * (t > 7), 25 * (t > 7) + 2 * t])
    assert measure(np, x, 0 * x)[1].tolist() == [True, False, False, False, True, True]


def test_pyramid_levels():
    assert [len(spec.pyramid(*size)) for size in [(240, 320), (120, 160), (64, 64), (2160, 3840)]] == [6, 4, 3, 8]


@pytest.mark.parametrize("device", ["cpu", "cpu:torch"])
@pytest.mark.parametrize(
    ("count", "size"), [(0, (40, 40)), (1, (40, 40)), (15, (40, 40)), (20, (20, 20)), (20, (1, 99)), (20, (40, 40))]
)
def test_short_tiny_and_flat_clips_give_nothing(codebooks, device, count, size):
    frames = [np.full((*size, 3), 90, np.uint8)] * count
    assert export(frames, "idt", device).shape == (0, 436)
    assert sample(frames, ["dt"], 5, 0, device)["dt"].shape == (0, 426)
    np.testing.assert_array_equal(encode(frames, codebooks, device)["idt"], np.zeros(40, np.float32), strict=True)


def test_sixteen_frames_are_enough(clip):
    assert set(export(clip[:16], "dt")[:, 0]) == {15}
    assert not len(export(clip[:15], "dt"))


@quick
@given(st.integers(0, 2**16), st.integers(32, 80), st.integers(32, 80))
def test_noise_stripes_and_cuts_give_finite_records(seed, height, width):
    rng = np.random.default_rng(seed)
    y, x = np.indices((height, width, 3))[:2]
    frames = list(scene(24, with_object=False, size=(height, width)))
    for t in rng.integers(0, 24, 6):
        hostile = [rng.integers(0, 256, x.shape), (x + y + t) // 3 % 2 * 255, 0 * x]
        frames[t] = hostile[rng.integers(3)].astype(np.uint8)
    for block in track(frames, KINDS):
        for found in block.values():
            assert np.isfinite(found).all()
            norms = np.linalg.norm(found[:, 40:136], axis=1)
            assert ((norms > 1) & (norms < 3**0.5 + 1e-4)).all()


def test_a_decoder_may_reuse_its_buffer(clip, records):
    def reusing():
        buffer = np.empty_like(clip[0])
        for frame in clip:
            buffer[:] = frame
            yield buffer

    np.testing.assert_array_equal(export(reusing(), "dt"), records["dt"])


def test_bad_input_is_named(clip, codebooks):
    for message, call in [
        ("kinds must", lambda: export(clip, "hog")),
        ("unknown device", lambda: export(clip, "dt", "tpu")),
        ("uint8", lambda: export([clip[0] / 255], "dt")),
        ("size changed", lambda: export([*clip, clip[0][:40]], "dt")),
        ("limit must", lambda: sample(clip, KINDS, -1, 0)),
        ("samples must", lambda: fit_codebooks(np.zeros((5, 436)), 2, 0)),
        ("words must", lambda: fit_codebooks(np.zeros((5, 426)), 0, 0)),
        ("need hof", lambda: encode(clip, {"dt": codebooks["dt"] | {"hof": codebooks["dt"]["hog"]}})),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_memory_does_not_grow_with_the_clip(codebooks):
    loop = list(scene(40, pan=(0, 0)))

    def peak(repeats):
        tracemalloc.start()
        encode((frame for _ in range(repeats) for frame in loop), codebooks)
        sample((frame for _ in range(repeats) for frame in loop), ["dt"], 50, 0)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(8) < 1.05 * peak(2)


def test_sample_is_seeded_and_every_prefix_is_uniform(clip, records):
    index = {row[10:].tobytes(): position for position, row in enumerate(records["dt"])}

    def draw(limit, seed, kinds=("dt",)):
        return [index[row.tobytes()] for row in sample(clip, kinds, limit, seed)["dt"]]

    everything = draw(10**6, 0)
    assert sorted(everything) == list(range(len(index)))
    assert draw(20, 0, KINDS) == everything[:20] != draw(20, 1)
    assert draw(0, 0) == []
    quarters = np.histogram(everything[:200], 4, (0, len(index)))[0]
    assert np.abs(quarters - 50).max() < 20


def test_codebooks_are_seeded_and_as_tight_as_scikit_learns(records):
    cluster = pytest.importorskip("sklearn.cluster")
    points = records["dt"][:, 10:]
    books, again, other = (fit_codebooks(points, 12, seed) for seed in (0, 0, 1))
    for name, columns in DESCRIPTORS.items():
        assert books[name].dtype == np.float32 and books[name].shape == (12, columns.stop - columns.start)
        assert np.array_equal(books[name], again[name]) and not np.array_equal(books[name], other[name])
        inertia = ((points[:, None, columns] - books[name]) ** 2).sum(2).min(1).sum()
        assert inertia < 1.15 * cluster.KMeans(12, n_init=1, random_state=0).fit(points[:, columns]).inertia_


@pytest.mark.parametrize("device", ["cpu", "cpu:torch"])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_with_fewer_samples_than_words_each_sample_is_a_word(device, count):
    points = np.random.default_rng(0).random((count, 426), np.float32)
    for name, words in fit_codebooks(points, 8, 0, device).items():
        expected = points[:, DESCRIPTORS[name]] if count else np.zeros_like(words)
        assert len(words) == 8
        np.testing.assert_array_equal(np.unique(words, axis=0), np.unique(expected, axis=0))


@pytest.mark.parametrize("device", ["cpu", "cpu:torch"])
def test_encoding_counts_the_nearest_words(clip, codebooks, device):
    features, blocks = encode(clip, codebooks, device), list(track(clip, KINDS, device))
    for kind in KINDS:
        points, expected = joined(blocks, kind)[:, None, 10:], []
        for name, columns in DESCRIPTORS.items():
            labels = ((points[..., columns] - codebooks[kind][name]) ** 2).sum(2).argmin(1)
            expected.append(np.bincount(labels, minlength=8) / len(labels))
        np.testing.assert_allclose(features[kind], np.concatenate(expected), atol=1e-6)


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_cpu_path_leaves_torch_unimported():
    python(
        "import sys, numpy as np; from vidcap.features import trajectories as t\n"
        "t.encode(np.zeros((16, 32, 32, 3), 'B'), {'idt': t.fit_codebooks(np.zeros((0, 426)), 2, 0)})\n"
        "assert 'torch' not in sys.modules"
    )


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    python(
        "import numpy as np; from vidcap.features.trajectories.cpu_kernels import median\n"
        "out = np.zeros((1, 8, 8), 'f'); median(out + 1, out)\n"
        "assert out.all() and median.stats.cache_path is None",
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
