"""A recorded backbone gives its library's values to the last bit, or it is not used."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from vidcap import hardware
from vidcap.features.backbones import loading
from vidcap.features.backbones.recording import Recording, record
from vidcap.features.backbones.weights import Assets, find_weights


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.attention = nn.Conv2d(3, 64, 4, 4), nn.MultiheadAttention(64, 2, batch_first=True)
        self.probe = nn.Parameter(torch.randn(1, 1, 64))

    def forward(self, pixels):
        patches = self.convolution(pixels).relu_().flatten(2).transpose(1, 2) * torch.tensor(0.5)
        patches = patches.masked_fill(patches > 9, -torch.inf) + torch.arange(64, dtype=patches.dtype)
        return self.attention(self.probe.repeat(len(pixels), 1, 1), patches, patches)[0][:, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_recording_repeats_the_pass_and_copies_no_stored_weight(tmp_path, dtype):
    torch.manual_seed(0)
    network = Network()
    weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    del weights["probe"]  # as if the library had worked it out
    network.to(dtype, memory_format=torch.channels_last).eval()
    example, other = torch.randn(2, 4, 3, 16, 16).to(dtype)
    with torch.inference_mode():
        record(network, example, weights, path := tmp_path / "recording")
        assert torch.equal(Recording(path, weights)(other), network(other))
    assert path.stat().st_size < 8000  # the attention alone has 16,000 weights


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        lambda x: x * x.tolist()[0],
        lambda x: x + torch.rand_like(x),
    ],
    ids=["branches on a value", "reads a value unseen", "is random"],
)
def test_a_pass_that_cannot_be_repeated_is_not_recorded(tmp_path, forward):
    record(forward, torch.ones(5), {}, tmp_path / "recording")
    assert not list(tmp_path.iterdir())


_SECOND_PROCESS = """
import sys, torch
from pathlib import Path
from vidcap.features.backbones.loading import load_backbone
from vidcap.features.backbones.weights import find_weights
name, folder = sys.argv[1], Path(sys.argv[2])
backbone = load_backbone(name, find_weights(name, None, folder), "auto")
pixels, expected, facts = torch.load(folder / "case.pt")
with torch.inference_mode():
    assert torch.equal(backbone.forward(pixels), expected)
assert facts == repr([backbone.fit, list(backbone.mean), list(backbone.std), bool(backbone.text)])
assert not {"timm", "open_clip", "transformers", "torchvision"} & set(sys.modules)
"""


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "open_clip/ViT-B-32-quickgelu/openai", "microsoft/xclip-base-patch32"]
)
def test_the_next_process_gets_the_librarys_values_without_importing_it(tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    loader = loading._Loader(name, find_weights(name, None, tmp_path), "auto")
    built = loader._built
    pixels = torch.randn(2, 1, *[built.frames] * bool(built.frames), 224, 224, 3)
    first, second = pixels.to(hardware.device(), hardware.compute_type("auto")).movedim(-1, -3)
    with torch.inference_mode():
        loader.backbone().forward(first)
        facts = repr([built.fit, list(built.mean), list(built.std), bool(built.text)])
        torch.save([second, built.forward(second), facts], tmp_path / "case.pt")
    subprocess.run([sys.executable, "-c", _SECOND_PROCESS, name, tmp_path], check=True)


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    name = "timm/resnet18.a1_in1k"
    weights, pixels = find_weights(name, None, tmp_path), torch.randn(1, 3, 64, 64, device=hardware.device())

    @torch.inference_mode()
    def values(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        return loading._Loader(name, weights, "float32").backbone().forward(pixels)

    expected = values(tmp_path / "cache")
    for file in (files := list((tmp_path / "cache").rglob("*.*"))):
        file.write_bytes(b"")
    assert all(torch.equal(values(tmp_path / "cache"), expected) for _ in range(3))
    assert len(files) == 2 and all(file.stat().st_size for file in files)
    assert torch.equal(values(files[0] / "under a file"), expected)


def test_a_pass_that_cannot_be_recorded_is_tried_only_once_on_a_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    passes = []

    def forward(pixels):
        passes.append(pixels)
        return pixels + torch.rand_like(pixels)

    for expected in (3, 4):  # the first process also records it, and checks the recording
        loader = loading._Loader("random", Assets(tmp_path, "hash"), "float32")
        loader._built = SimpleNamespace(forward=forward)
        loader._forward(torch.ones(5))
        assert len(passes) == expected
