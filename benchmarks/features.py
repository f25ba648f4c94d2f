"""Frame, pyramid and segment features from files, beside the bare network on tensors that are already in memory.

The weights are random, which changes no timing, so this needs no download. On a GPU it also checks the values
against the CPU's.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from itertools import chain

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torchvision.models import GoogLeNet

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import write_video
from vidcap import hardware
from vidcap.data.video import Clip, check
from vidcap.data.workers import results
from vidcap.features.backbones.c3d import C3D
from vidcap.features.backbones.weights import find_weights
from vidcap.features.embedding import backbone_of
from vidcap.features.extractor import Extractor, run_pass
from vidcap.features.pyramid import REGIONS
from vidcap.recipes.settings import Frames, Pyramid, Segments

VIT = "vit_base_patch32_224"  # the image tower of CLIP ViT-B/32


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

    cases = [  # a network, its feature, the clips, and for each clip the inputs, with their unit and number of frames
        (timm.create_model(VIT), Frames, f"timm/{VIT}", many, 8, "frames", 1),
        (
            GoogLeNet(aux_logits=False, init_weights=False),
            Pyramid,
            "googlenet",
            repeated(2),
            frames // 30 * REGIONS,
            "crops",
            1,
        ),
        (C3D(), Segments, "c3d", repeated(1), frames // 16, "frames", 16),
    ]
    for network, kind, name, chosen, inputs, unit, length in cases:
        save_file(network.state_dict(), file := options.scratch / f"{kind.kind}.safetensors")
        extractor = Extractor(kind(backbone=name), find_weights(name, str(file), options.scratch))
        backbone = backbone_of(extractor)
        batch = (512 if gpu else 32) // length
        pixels = torch.randn(batch, *[length] * (length > 1), 224 // (1 + (length > 1)), backbone.side, 3)
        pixels = pixels.to(device, dtype).movedim(-1, -3)
        batches = max(1, len(chosen) * inputs // batch // 2)

        @torch.inference_mode()
        def bare(backbone=backbone, pixels=pixels, batches=batches) -> None:
            for _ in range(batches):
                backbone.forward(pixels)

        ours, theirs = fastest(
            lambda group={"x": extractor}, chosen=chosen: dict(run_pass(group, chosen)), bare, repeats=2
        )
        theirs *= len(chosen) * inputs / (batches * batch)
        show(f"{kind.kind} with {name}", len(chosen) * inputs * length, unit, ours, "bare network", theirs)
        if gpu:
            _check_against_cpu(extractor, clips[-1])


def _check_against_cpu(extractor: Extractor, clip: Clip) -> None:
    script = (
        "import pickle, sys; from vidcap.features.extractor import run_pass\n"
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
