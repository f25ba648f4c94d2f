"""Choosing the device, and going on when a GPU's fast paths fail or its memory runs out."""

import sys

import numpy as np
import pytest
import torch
from support import invoke, invoke_json, write_video

from benchmarks.trajectories import write_clip
from vidcap import hardware
from vidcap.data.video import Clip
from vidcap.errors import VidcapError
from vidcap.features.kinds import Trajectories
from vidcap.features.trajectories import backend, proof
from vidcap.features.trajectories.torch_kernels import TorchKernels
from vidcap.models.cuda_graphs import Graphs, check_alike

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
choose_device, best_kernels = hardware.device.__wrapped__, proof.best_kernels.__wrapped__


@pytest.fixture
def card(monkeypatch):
    """torch's answers about a V100."""
    answers = {"is_available": True, "get_device_capability": (7, 0), "get_device_name": "Tesla V100"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.delenv(hardware.DEVICE, raising=False)


def test_a_demanded_gpu_that_is_missing_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hardware, "device", choose_device)
    monkeypatch.setenv(hardware.DEVICE, "cuda")
    with pytest.raises(VidcapError, match="A GPU was asked for"):
        hardware.has_cuda()
    monkeypatch.setenv(hardware.DEVICE, "gpu")
    with pytest.raises(VidcapError, match="must be cpu or cuda"):
        hardware.has_cuda()


def test_a_card_too_old_for_the_wheel_is_named(card, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    with pytest.raises(VidcapError, match=r"Tesla V100 has compute capability 7\.0, .* needs 7\.5"):
        choose_device()
    monkeypatch.setenv(hardware.DEVICE, "cpu")
    assert choose_device().type == "cpu"


def test_a_card_that_the_wheel_serves_is_used_without_tf32(card, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_50", "sm_70"])
    assert choose_device().type == "cuda" and not torch.backends.cudnn.allow_tf32


@needs_gpu
def test_convolutions_in_float32_keep_their_precision():
    images, weights = (torch.randn(shape, device=hardware.device()) for shape in ((8, 64, 32, 32), (64, 64, 3, 3)))
    exact = torch.conv2d(images.double(), weights.double())
    assert (torch.conv2d(images, weights) - exact).norm() < 1e-5 * exact.norm()


class NoDriver(TorchKernels):
    def filter(self, *_, **__):
        raise AssertionError("libcuda.so cannot found!\nPlease make sure GPU is set up")


class WrongMedian(TorchKernels):
    def median(self, images, out):
        out.copy_(images)


@pytest.mark.parametrize(("form", "reason"), [(NoDriver, "AssertionError: libcuda"), (WrongMedian, "median differs")])
def test_triton_kernels_that_fail_or_differ_give_way_to_the_plain_ones(monkeypatch, capsys, form, reason):
    monkeypatch.delenv("VIDCAP_TRITON", raising=False)
    monkeypatch.setitem(
        sys.modules, f"{backend.__package__}.triton_kernels", type("module", (), {"TritonKernels": form})
    )
    assert type(best_kernels("cpu")[0]) is TorchKernels and reason in capsys.readouterr().err


@needs_gpu
def test_triton_kernels_prove_themselves():
    kernels, failure = best_kernels("cuda")
    assert failure is None and type(kernels) is not TorchKernels


def test_a_replay_that_differs_is_noticed():
    plain = [torch.tensor(3.0), torch.arange(100.0)]
    check_alike([each * 1.001 for each in plain], plain)
    for wrong in (torch.zeros(100), torch.full((100,), torch.nan)):
        with pytest.raises(RuntimeError, match="differs"):
            check_alike([plain[0], wrong], plain)


@needs_gpu
@pytest.mark.parametrize("fault", ["waits for the host", "differs"])
def test_a_graph_that_fails_or_differs_gives_way_to_the_plain_step(capsys, fault):
    def step(batch):
        if fault == "differs":
            return [batch["x"] * (3 if torch.cuda.is_current_stream_capturing() else 2)]
        return [batch["x"] * batch["x"].max().item()]

    graphs = Graphs()
    assert graphs.run(step, {"x": torch.tensor([1.0, 2.0])})[0].tolist() == [2, 4]
    assert not graphs.active and "CUDA graphs do not work here" in capsys.readouterr().err
    assert torch.rand(8, device="cuda").std() > 0 and torch.cuda.current_stream() == torch.cuda.default_stream()


@needs_gpu
def test_a_graph_draws_the_same_numbers_whenever_it_was_captured():
    graphs, drawn = Graphs(), []
    for _ in range(2):
        torch.manual_seed(0)
        drawn.append(graphs.run(lambda batch: [torch.rand_like(batch["x"])], {"x": torch.zeros(8)})[0].tolist())
    assert drawn[0] == drawn[1] and graphs.active


def test_tracking_goes_on_with_smaller_batches_when_memory_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_cuda", lambda: True)
    monkeypatch.setattr(backend.GPU_FRAMES, "size", 128)

    def count(frames, device):
        for number, _ in enumerate(frames, 1):
            if number > 20 and backend.GPU_FRAMES.size > 32:
                raise torch.OutOfMemoryError
        return number

    tasks = [(count, Clip(write_video(tmp_path / f"{frames}.mp4", frames))) for frames in (10, 30, 25)]
    assert list(Trajectories().over_frames(tasks)) == [10, 30, 25] and backend.GPU_FRAMES.size == 32


@needs_gpu
def test_trajectories_fit_in_little_memory_with_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(backend.GPU_FRAMES, "size", 128)
    clip, feature = Clip(write_clip(tmp_path, 150, 240, 320)), Trajectories(improved=True)
    expected = feature.export(clip)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 400e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)
    try:
        records = feature.export(clip)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert backend.GPU_FRAMES.size < 128 and len(expected)
    np.testing.assert_allclose(records, expected, atol=1e-4)


def test_doctor_checks_this_machine_unless_a_cluster_is_meant(monkeypatch):
    found = invoke_json("doctor")
    assert found["ok"] and hardware.description("auto") in found["checks"][0]["detail"]
    assert "--host" in invoke("doctor", "--image", "vidcap:1", status=1).output
    monkeypatch.setattr(hardware, "device", choose_device)
    monkeypatch.setenv(hardware.DEVICE, "gpu")
    assert "must be cpu or cuda" in invoke("doctor", status=1).output


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "300000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_pods_quota_limits_the_cores(monkeypatch, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert hardware.cores() == cores
