"""The integer kernels against torch's float32, and where vidcap uses them."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, write_video
from torch import nn
from torch.nn import functional as F

from vidcap import hardware
from vidcap.bundle import Card
from vidcap.data.video import Clip
from vidcap.features import quantised
from vidcap.features.backbones.weights import find_weights
from vidcap.features.cache import ClipCache
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames
from vidcap.features.quantised.attention import attend
from vidcap.features.quantised.linear import QuantisedLinear
from vidcap.storage import MANIFEST, file_hash, write_json

pytestmark = pytest.mark.skipif("avx2" not in hardware.processor_flags(), reason="the integer kernels need AVX2")
SEEDS, BITS = st.integers(0, 2**31), st.sampled_from([8, 16])
ERRORS = {8: 0.03, 16: 0.0003}


@pytest.fixture
def suited(monkeypatch):
    monkeypatch.setattr(hardware, "suits_int8", lambda: True)


def error(ours, exact):
    return ((ours - exact).norm(dim=-1) / exact.norm(dim=-1)).max()


def with_threads(count, work):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: count)
        return work()


@given(SEEDS, BITS, st.integers(1, 200), st.integers(1, 4), st.integers(4, 9), st.integers(2, 11))
@torch.no_grad()
def test_a_row_is_near_float32_and_depends_on_neither_other_rows_nor_threads(seed, bits, rows, blocks, panels, threads):
    torch.manual_seed(seed)
    layer = nn.Linear(64 * blocks, 16 * panels, bias=seed % 2)
    inputs = torch.randn(rows, 64 * blocks) * 10 ** (4 * torch.randn(rows, 1)).clamp(-9, 9)
    ours = QuantisedLinear(layer, bits)
    result = with_threads(1, lambda: ours(inputs))
    assert error(result, layer(inputs)) < ERRORS[bits] and torch.equal(ours(inputs[-1]), result[-1])
    assert torch.equal(with_threads(threads, lambda: ours(inputs)), result)


@pytest.mark.parametrize("bits", [8, 16])
@torch.no_grad()
def test_the_largest_possible_sums_do_not_overflow(bits):
    """Inputs that are the weights themselves, with `count` equal magnitudes in a block, reach the bounds."""
    torch.manual_seed(0)
    layer, signs = nn.Linear(64, 32, bias=False), torch.randn(32, 64).sign()
    signs[0], signs[1] = 1, -1
    for count in range(1, 65):
        layer.weight.copy_(signs * torch.cat([torch.arange(64).expand(16, -1), torch.rand(16, 64).argsort()]).lt(count))
        inputs = torch.cat([layer.weight, -layer.weight])
        assert (QuantisedLinear(layer, bits)(inputs) - layer(inputs)).abs().max() < ERRORS[bits] * count


@pytest.mark.parametrize("bits", [8, 16])
@torch.no_grad()
def test_zeros_give_the_bias_and_what_is_not_finite_stays_so_in_its_own_row(bits):
    layer, inputs = QuantisedLinear(nn.Linear(128, 16), bits), torch.zeros(2, 2, 128)
    inputs[0, 1, 70], inputs[1, 0, 127] = torch.nan, -torch.inf
    result = layer(inputs)
    assert torch.equal(result[[0, 1], [0, 1]], layer.bias.expand(2, -1))
    assert not result[[0, 1], [1, 0]].isfinite().any() and layer(inputs[:0]).shape == (0, 2, 16)


@given(SEEDS, st.sampled_from([64, 192]), st.sampled_from([64, 128]), st.sampled_from([0.1, 1, 2]))
def test_attention_is_near_torchs(seed, patches, size, sharpness):
    torch.manual_seed(seed)
    query, key, value = torch.randn(3, 2, patches, 3, size).transpose(2, 3)
    scaled, exact = query * sharpness / size**0.5, F.scaled_dot_product_attention(query * sharpness, key, value)
    ours = with_threads(1, lambda: attend(scaled, key + 20, value + 20))
    assert (ours - 20 - exact).norm() < 0.04 * exact.norm()
    assert torch.equal(with_threads(4, lambda: attend(scaled, key + 20, value + 20)), ours)


def test_the_first_use_leaves_torch_its_number_of_threads():
    script = (
        "import torch; from vidcap.features import quantised; "
        "quantised.convert(torch.nn.Linear(64, 16), 8)(torch.ones(64)); print(torch.get_num_threads())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"


def test_sizes_that_do_not_suit_the_kernels_are_left_to_torch():
    assert attend(*torch.randn(3, 1, 2, 65, 64)) is None and attend(*torch.randn(3, 1, 2, 64, 32)) is None
    layers = [nn.Linear(64, 16), nn.Linear(64, 17), nn.Linear(96, 16), nn.Linear(64, 16)]
    network = quantised.convert(nn.Sequential(*layers), 8, skip=layers[3:])
    assert isinstance(network[0], QuantisedLinear) and list(network[1:]) == layers[1:]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({"avx2"}, "int8"), ({"avx2", "avx512f"}, "float32"), ({"asimd"}, "float32")],
)
def test_only_auto_chooses_8_bits_and_only_where_they_are_faster(monkeypatch, flags, expected):
    monkeypatch.setattr(hardware, "processor_flags", lambda: flags)
    monkeypatch.setattr(hardware, "has_cuda", lambda: False)
    monkeypatch.setattr(hardware, "_has_bfloat16", lambda: False)
    assert [hardware.backbone_type(each) for each in ("auto", "float32")] == [expected, "float32"]
    assert quantised.is_used("int8") == (expected == "int8") and hardware.number_type("auto") == "float32"
    monkeypatch.setenv("VIDCAP_INT8", "0")
    assert hardware.backbone_type("auto") == "float32"


@pytest.mark.skipif(hardware.has_cuda(), reason="8 bits are for CPUs")
def test_features_in_8_bits_are_near_those_in_float32_and_cached_ones_serve_for_them(suited, tmp_path, capsys):
    feature = Frames(backbone="open_clip/ViT-B-32-quickgelu/openai", frames=2)
    ours = Extractor(feature, find_weights(feature.backbone, None, tmp_path))
    exact, cache = replace(ours, precision="float32"), ClipCache(tmp_path)
    videos = [write_video(tmp_path / f"{at}.mp4", 6, first=777 * at) for at in range(2)]
    old, new = clips = {file_hash(video): Clip(video) for video in videos}
    cache.fill({"x": exact}, {old: clips[old]})
    for extractor in (ours, exact):
        capsys.readouterr()
        cache.fill({"x": extractor}, clips)
        assert "extracting 1 clips; 1 are cached" in capsys.readouterr().err
    assert np.array_equal(cache.get(ours.key, old), cache.get(exact.key, old))
    assert 0 < error(*(torch.from_numpy(cache.get(each.key, new)) for each in (ours, exact))) < 0.1


def test_a_model_from_before_format_5_keeps_its_number_type(suited, tmp_path):
    folder, found = shutil.copytree(ROOT / "tests/stored/format4/model", tmp_path / "model"), []
    for number in (4, 5):
        write_json(folder / MANIFEST, {"kind": "model", "format": number})
        found.append({quantised.is_used(each.precision) for each in Card.read(folder).extractors(folder).values()})
    assert found == [{False}, {True}]
