"""Features from files, as the pipeline extracts them, beside the bare network on tensors that are already in memory.

The weights are random, which changes no timing, so this needs no download. On a GPU it also checks the values
against the CPU's.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torchvision.models import GoogLeNet

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import write_video
from benchmarks.trajectories import random_codebooks
from vidcap import hardware
from vidcap.data.video import Clip, check
from vidcap.data.workers import results
from vidcap.features.assets import CODEBOOKS, Assets
from vidcap.features.backbones.c3d import C3D
from vidcap.features.backbones.weights import find_weights
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames, Pyramid, Segments, Trajectories
from vidcap.features.kinds.network import backbone_of
from vidcap.features.kinds.pyramid import REGIONS
from vidcap.features.passes import run_pass
from vidcap.features.trajectories import KINDS

VIT_32, VIT_16 = "vit_base_patch32_224", "vit_base_patch16_224"  # the sizes of the default CLIP and SigLIP


def measure(options: Options) -> None:
    device, dtype = hardware.device(), hardware.compute_type("auto")
    gpu = device.type == "cuda"
    # Small is MSR-VTT's size and typical length. Large mixes sizes up to full HD, at a third of that length.
    sizes, frames = ([(1920, 1080), (720, 1280), (640, 360)], 150) if options.large else ([(320, 240)], 450)
    clips = [Clip(write_video(options.scratch / f"{at}.mp4", *size, frames, at)) for at, size in enumerate(sizes)]

    def repeated(count: int) -> list[Clip]:
        return clips * max(1, count * (40 if gpu else 1) // len(clips))

    many = repeated(24)
    (seconds,) = fastest(lambda: deque(results(check, many), 0), repeats=2)
    show("decoding alone, as in validation", len(many) * frames, "frames", seconds)

    cases = [  # a network, its feature, the clips, and the unit of its input
        (timm.create_model(VIT_32), Frames(backbone=f"timm/{VIT_32}"), many, "frames"),
        (timm.create_model(VIT_16), Frames(backbone=f"timm/{VIT_16}", frames=4), repeated(12), "frames"),
        (GoogLeNet(aux_logits=False, init_weights=False), Pyramid(backbone="googlenet"), repeated(2), "crops"),
        (C3D(), Segments(backbone="c3d"), repeated(2), "segments"),
    ]
    sampled = {}
    for network, settings, chosen, unit in cases:
        save_file(network.state_dict(), file := options.scratch / f"{Path(settings.backbone).name}.safetensors")
        extractor = Extractor(settings, find_weights(settings.backbone, str(file), options.scratch))
        _compare(extractor, chosen, unit, device, dtype)
        if gpu:
            _check_against_cpu(extractor, clips[-1])
        if isinstance(settings, Frames):
            sampled[settings.backbone] = extractor
    _together(sampled, repeated(12))
    if options.data and not options.large:
        real = [Clip(path) for path in sorted((options.data / "msvd" / "videos").iterdir())]
        _trajectories("MSVD's clips", real * (10 if gpu else 1), options.scratch)
    else:
        _trajectories("clips in which everything moves", repeated(2), options.scratch)


def _together(group: dict[str, Extractor], clips: list[Clip]) -> None:
    together, apart = fastest(
        lambda: dict(run_pass(group, clips)), lambda: [dict(run_pass(dict([each]), clips)) for each in group.items()]
    )
    show("both kinds of frames in one pass, as in the lstm recipe", len(clips), "clips", together, "in two", apart)


def _trajectories(title: str, clips: list[Clip], scratch: Path) -> None:
    save_file({name: torch.tensor(words) for name, words in random_codebooks(KINDS)["dt"].items()}, scratch / CODEBOOKS)
    both = {kind: Extractor(Trajectories(improved=kind == "idt"), Assets(scratch, "random")) for kind in KINDS}
    dict(run_pass(both, clips[:2]))  # which compiles
    frames = sum(survey.frames for survey in results(check, clips))
    for group in ({"dt": both["dt"]}, both):
        seconds = fastest(lambda group=group: dict(run_pass(group, clips)), repeats=1)
        show(f"{' and '.join(group)}, on {title}", frames, "frames", *seconds)


def _compare(extractor: Extractor, clips: list[Clip], unit: str, device: torch.device, dtype: torch.dtype) -> None:
    backbone, gpu = backbone_of(extractor), device.type == "cuda"

    def decode() -> int:
        return sum(len(chunk) for chunks in extractor.settings.decoded([extractor], clips) for _, chunk in chunks)

    each = REGIONS if unit == "crops" else 1
    inputs = decode() * each
    # The bare network gets whichever batch suits it better: vidcap's, or a larger one.
    sizes = {extractor.settings.lane(backbone).size * each, (512 if gpu else 32) // (backbone.frames or 1)}

    def bare(size: int) -> tuple[Callable[[], None], int]:
        pixels = torch.randn(size, *[backbone.frames] * bool(backbone.frames), *backbone.shape, 3)
        pixels, batches = pixels.to(device, dtype).movedim(-1, -3), max(1, inputs // size // 2)

        @torch.inference_mode()
        def work() -> None:
            for _ in range(batches):
                backbone.forward(pixels)

        return work, size * batches

    works, counts = zip(*map(bare, sizes), strict=True)
    ours, decoding, *seconds = fastest(lambda: dict(run_pass({"x": extractor}, clips)), decode, *works)
    network = min(time * inputs / count for time, count in zip(seconds, counts, strict=True))
    show(f"{extractor.settings.kind} with {extractor.settings.backbone}", inputs, unit, ours, "bare network", network)
    # On a CPU the decoders and the network share the cores. On a GPU they run side by side.
    limit = max(network, decoding) if gpu else network + decoding
    print(f"    decoders alone: {inputs / decoding:,.1f} {unit}/s; ratio to the limit of both: {limit / ours:.2f}")


def _check_against_cpu(extractor: Extractor, clip: Clip) -> None:
    script = (
        "import pickle, sys; from vidcap.features.passes import run_pass\n"
        "pickle.dump(list(run_pass(*pickle.load(sys.stdin.buffer))), sys.stdout.buffer)"
    )
    task, environment = ({"x": extractor}, [clip]), os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    on_cpu = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(task), env=environment)
    )
    ours, theirs = (arrays["x"].ravel() for _, arrays in chain(run_pass(*task), on_cpu))
    cosine = ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)
    print(f"    cosine with the CPU's values: {cosine:.5f}")
    assert cosine > 0.999
