"""Each form of the kernels against OpenCV or a direct rendering of the definition, and against the others."""

import os
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidcap.features import trajectories
from vidcap.features.trajectories import proof, spec
from vidcap.features.trajectories.backend import get_backend
from vidcap.features.trajectories.camera import Camera
from vidcap.features.trajectories.torch_kernels import TorchKernels
from vidcap.features.trajectories.tracks import Tracker
from vidcap.features.trajectories.window import Planes, Window

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
quick = settings(max_examples=2 if INTERPRETING else 12, deadline=None, derandomize=True, database=None)
sizes, seeds = st.tuples(st.integers(32, 70), st.integers(32, 70)), st.integers(0, 2**16)


@pytest.fixture(scope="module", params=["cpu:triton"] if INTERPRETING else ["cpu", "cpu:torch", "cuda"])
def device(request):
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="module")
def backend(device):
    return get_backend(device)


def pictures(size, seed, count=2):
    noise = np.random.default_rng(seed).random((count, *size), np.float32)
    smooth = [cv2.normalize(cv2.GaussianBlur(n, (0, 0), 1.5), None, 0, 255, cv2.NORM_MINMAX) for n in noise]
    return np.array(smooth).round()


def call(backend, name, *args, out=None):
    """Run a kernel on host arrays; `out` is the index of the argument that it writes."""
    args = [backend.array(a.copy()) if isinstance(a, np.ndarray) else a for a in args]
    result = getattr(backend.kernels, name)(*args)
    return backend.to_host(result if out is None else args[out])


@quick
@given(sizes, seeds)
def test_grey_pyramid_matches_opencv(backend, size, seed):
    frames = list(np.random.default_rng(seed).integers(0, 256, (2, *size, 3), np.uint8))
    expected = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    grey = call(backend, "grey", frames)
    np.testing.assert_array_equal(grey, expected)
    height, width = (round(side / spec.LEVEL_RATIO) for side in size)
    smaller = call(backend, "shrink", grey, np.zeros((2, height, width), np.float32), out=1)
    difference = np.abs(smaller - [cv2.resize(image, (width, height)) for image in expected])
    assert difference.max() <= 1 and difference.mean() < 0.01


@pytest.mark.parametrize(("level", "taps"), [(1, 3), (3, 5), (4, 9), (5, 13)])
def test_flow_pyramid_matches_opencv(backend, level, taps):
    images, scale = pictures((45, 61), level), 2 ** (level / 2)
    expected = [cv2.resize(cv2.GaussianBlur(image, (taps, taps), (scale - 1) / 2), (33, 20)) for image in images]
    got = call(backend, "resize", call(backend, "blur", images, scale), 20, 33, 2.0)
    np.testing.assert_allclose(got / 2, expected, atol=2e-3)


@quick
@given(sizes, seeds)
def test_flow_matches_opencv(backend, size, seed):
    first = pictures(size, seed)[0]
    second = np.roll(first, (1, -2), (0, 1))
    start = np.random.default_rng(seed).normal((-1.5, 0.5), 0.5, (*size, 2)).astype(np.float32)
    flags = cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_FARNEBACK_GAUSSIAN
    expected = cv2.calcOpticalFlowFarneback(first, second, start.copy(), 0.5, 0, 10, 1, 7, 1.5, flags)
    terms = backend.zeros((2, *size, spec.TERMS))
    backend.kernels.expand(backend.kernels.blur(backend.array(np.stack([first, second])), 1.0), terms)
    u, v = (backend.array(start[None, ..., k].copy()) for k in (0, 1))
    backend.kernels.refine(terms[:1], terms[1:], u, v)
    np.testing.assert_allclose(np.stack([backend.to_host(u[0]), backend.to_host(v[0])], 2), expected, atol=2e-3)


@quick
@given(sizes, seeds, st.sampled_from([2, 1000]))
def test_median_is_exact(backend, size, seed, values):
    images = np.random.default_rng(seed).integers(0, values, (2, *size)).astype(np.float32)
    got = call(backend, "median", images, np.zeros_like(images), out=1)
    np.testing.assert_array_equal(got, [cv2.medianBlur(image, 5) for image in images])


@quick
@given(sizes, seeds)
def test_texture_and_corners_match_opencv(backend, size, seed):
    images = pictures(size, seed)
    texture = call(backend, "texture", images)
    expected = np.array([cv2.cornerMinEigenVal(image, 3) for image in images]) * 12**2
    np.testing.assert_allclose(texture, expected, atol=1e-4 * expected.max())
    corners = call(backend, "corners", texture)
    np.testing.assert_array_equal(corners, call(get_backend("cpu"), "corners", texture))
    for image, found in zip(images, corners, strict=True):
        theirs = {int(y) * size[1] + int(x) for x, y in cv2.goodFeaturesToTrack(image, 1000, 0.001, 3)[:, 0]}
        ours = set(found[found >= 0].tolist())
        assert len(ours & theirs) >= 0.9 * len(ours | theirs)


def test_warp_samples_inside_the_margin_and_keeps_the_earlier_frame_outside(backend):
    before, after = pictures((40, 50), 0)[:, None]
    homography = np.array([[1.01, 0.02, 2.3], [-0.01, 0.98, -1.6], [1e-4, -2e-4, 1]])
    x, y, depth = np.tensordot(homography, [*np.indices((40, 50))[::-1], np.ones((40, 50))], 1)
    x, y = (x / depth).astype(np.float32), (y / depth).astype(np.float32)
    inside = (x > 5) & (x < 44) & (y > 5) & (y < 34)
    got = call(backend, "warp", before, after, homography[None])[0]
    np.testing.assert_array_equal(got[~inside], before[0][~inside])
    np.testing.assert_allclose(got[inside], cv2.remap(after[0], x, y, cv2.INTER_LINEAR)[inside], atol=1.5)
    np.testing.assert_array_equal(got, got.round())


def direct_histogram(dx, dy, is_flow):
    magnitude, angle = np.hypot(dx, dy), np.arctan2(dy, dx) / (np.pi / 4)
    distance = np.abs((angle[..., None] - np.arange(8) + 4) % 8 - 4)
    votes = magnitude[..., None] * (1 - distance).clip(min=0)
    if is_flow:
        still = magnitude[..., None] <= 0.4
        votes = np.concatenate([votes * ~still, still], 2)
    cells = votes.reshape(2, 16, 2, 16, -1).sum((1, 3)).swapaxes(0, 1).ravel() + 0.05
    return np.sqrt(cells / cells.sum())


@quick
@pytest.mark.parametrize("is_flow", [False, True])
@given(sizes, seeds, st.sampled_from([0.01, 1, 150]))
def test_patch_histograms_follow_the_definition(backend, is_flow, size, seed, amplitude):
    rng = np.random.default_rng(seed)
    first, second = rng.uniform(-amplitude, amplitude, (2, 3, *size)).astype(np.float32)
    first[2, 16:] = second[2, 16:] = 0  # sums below strong texture must be exactly empty
    patches = rng.integers(0, [3, size[0] - 31, size[1] - 31, 5], (12, 4))
    patches = np.array(sorted([*patches.tolist(), [0, 0, 0, 0], [2, size[0] - 32, size[1] - 32, 1]]))
    padded = np.pad(first.astype(float), ((0, 0), (1, 1), (1, 1)), "reflect")
    gradient = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    expected = np.zeros((5, 36 if is_flow else 32))
    for frame, top, left, row in patches:
        dx, dy = (part[frame, top : top + 32, left : left + 32] for part in ((first, second) if is_flow else gradient))
        expected[row] += direct_histogram(dx, dy, is_flow)
    sums = np.zeros(expected.shape, np.int32)
    got = call(backend, "describe", first, second if is_flow else None, patches, sums, out=3)
    np.testing.assert_allclose(got / spec.ROOT_UNIT, expected, atol=2e-3)


@quick
@given(seeds)
def test_camera_finds_a_planted_homography_or_gives_the_identity(backend, seed):
    rng = np.random.default_rng(seed)
    planted = np.eye(3) + rng.normal(0, [[0.01, 0.01, 3], [0.01, 0.01, 3], [3e-5, 3e-5, 0]])
    source = np.stack([rng.uniform(0, 320, 1000), rng.uniform(0, 240, 1000), np.ones(1000)])
    exact = planted @ source / (planted[2] @ source)
    noise = rng.normal(0, [[1], [1], [0]], (3, 1000))
    with_outliers = exact + noise * np.where(rng.random(1000) < 0.4, 20, 0.1)
    targets = np.stack([with_outliers, exact, exact, exact + 60 * noise])
    valid = np.arange(1000) < np.array([1000, 50, 0, 1000])[:, None]
    found = Camera(backend, 240, 320).fit(*map(backend.array, (np.stack([source] * 4), targets, valid)))
    found = backend.to_host(found)
    np.testing.assert_allclose(found[0] @ source / (found[0, 2] @ source), exact, atol=0.15)
    np.testing.assert_array_equal(found[1:], [np.eye(3)] * 3)


def test_camera_survives_matches_on_one_line(backend):
    source = np.stack([np.arange(200.0), np.full(200, 7.0), np.ones(200)])[None]
    found = Camera(backend, 240, 320).fit(*map(backend.array, (source, source, np.ones((1, 200), bool))))
    np.testing.assert_allclose(backend.to_host(found) @ source, source, atol=1e-3)


def test_tracks_equal_the_cpu_forms(backend):
    """The ring of frames wraps, steps end on ties and leave the image, and a frame's seeds take several blocks."""

    def tracks(backend):
        rng, window = np.random.default_rng(0), Window(backend, spec.pyramid(47, 809), 3)
        flow, tracker = (Planes(window), Planes(window)), Tracker(window)
        for part in flow:
            part.flat[:] = backend.array(rng.integers(-8, 9, len(part.flat)) / 4)
        is_open = rng.random(tracker.open.shape) < 0.9
        is_open[[3, 4, 5, 16]] = False
        tracker.open[:] = backend.array(is_open)
        return [backend.to_host(column) for first in (15, 18, 21) for column in tracker.start(first, 3, flow)]

    expected = tracks(get_backend("cpu"))
    assert set(expected[0]) == {15, 17} and len(expected[5]) and not len(expected[10])
    for got, column in zip(tracks(backend), expected, strict=True):
        np.testing.assert_array_equal(got, column, strict=True)


def test_whole_records_match_the_cpu_form(device):
    scene = np.repeat(pictures((90, 90), 3)[..., None], 3, 3).astype(np.uint8)
    frames = [scene[0, t : t + 48, :56].copy() for t in range(17)]
    for t, frame in enumerate(frames):
        frame[12:34, t : t + 22] = scene[1, :22, :22]
    backend = get_backend(device)
    blocks = list(trajectories.track(frames, spec.KINDS, device))
    for kind in spec.KINDS:
        got = np.concatenate([backend.to_host(block[kind]) for block in blocks])
        expected = trajectories.export(frames, kind)
        expected[:, 9] = 0
        assert len(expected) > 10
        np.testing.assert_allclose(got, expected, atol=5e-3)


@pytest.mark.skipif(INTERPRETING, reason="this is the run that it starts")
def test_triton_form_passes_these_tests_in_the_interpreter():
    pytest.importorskip("triton")
    # The whole-record test would take the interpreter minutes; the camera uses no Triton kernel.
    chosen = "not (whole_records or camera)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, __file__]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]


@pytest.mark.parametrize("name", ["shrink", "expand", "texture", "warp", "follow", "occupy"])
@pytest.mark.skipif(INTERPRETING, reason="it uses no Triton kernel")
def test_the_proof_notices_a_wrong_kernel(monkeypatch, name):
    def wrong(self, *args):
        return getattr(TorchKernels, name)(self, args[0].roll(1, -1), *args[1:])

    module = SimpleNamespace(TritonKernels=type("Wrong", (TorchKernels,), {name: wrong}))
    monkeypatch.setitem(sys.modules, f"{proof.__package__}.triton_kernels", module)
    monkeypatch.delenv("VIDCAP_TRITON", raising=False)
    assert "differs" in proof.best_kernels.__wrapped__("cpu")[1]


@pytest.mark.skipif(INTERPRETING, reason="the interpreter compiles nothing")
def test_triton_kernels_compile_for_an_h100_once_for_all_sizes(monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from vidcap.features.trajectories.triton_kernels import TritonKernels

    variants = []
    pointers = {"float32": "*fp32", "float64": "*fp64", "int32": "*i32", "int64": "*i64", "bool": "*u1"}

    def record(self, kernel, programs, *args, num_warps=4, **constants):
        types = ["i32" if isinstance(a, int) else pointers[str(a.dtype).removeprefix("torch.")] for a in args]
        assert all(a.is_contiguous() for a in args if not isinstance(a, int))
        assert all(parameter.do_not_specialize or parameter.is_constexpr for parameter in kernel.params)
        if (variant := (kernel, types, constants, num_warps)) not in variants:
            variants.append(variant)

    def launch(self, kernel, count, block, *args, **constants):
        record(self, kernel, 1, *args, count, BLOCK=block, **constants)

    monkeypatch.setattr(TritonKernels, "_launch", launch)
    monkeypatch.setattr(TritonKernels, "_run", record)
    backend = get_backend("cpu:triton")
    kernels, xp = backend.kernels, backend.xp

    def launch_all(size):
        images, terms = backend.zeros((2, *size)), backend.zeros((2, *size, spec.TERMS))
        kernels.shrink(images, backend.zeros((2, 32, 32)))
        kernels.expand(kernels.blur(images, 2.0), terms)
        kernels.refine(terms, terms, images, images)
        kernels.median(images, images)
        kernels.texture(images)
        kernels.warp(images, images, backend.zeros((2, 3, 3), xp.float64))
        window = Window(backend, spec.pyramid(*size), 2)
        tracker = Tracker(window)
        tracker.open[:] = True
        tracker.start(0, 2, (Planes(window), Planes(window)))
        patches = backend.zeros((size[0], 4), xp.int64)
        kernels.describe(images, None, patches, backend.zeros((1, 32), xp.int32))
        kernels.describe(images, images, patches, backend.zeros((1, 36), xp.int32))
        return len(variants)

    assert launch_all((48, 64)) == launch_all((37, 51))
    for kernel, types, constants, warps in variants:
        signature = dict(zip(kernel.arg_names, types, strict=False)) | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps}).asm["cubin"]
