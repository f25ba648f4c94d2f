"""Tuning for three epochs from video files, beside a plain loop of transformers and peft.

Both sides read one frame a clip, and train the same adapter in the same number type. The plain loop takes two captions
a step and reads their frames each time. It is timed over some of its steps, and scaled to all of them. Where
vidcap would run its vision tower in 8 bits, that is timed too.
"""

import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import peft
import torch

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import short_clips
from benchmarks.library import Library
from vidcap import hardware
from vidcap.data.video import Clip
from vidcap.features.extractor import Extractor
from vidcap.features.passes import run_pass
from vidcap.models.data import Clips, Split, TrainingJob
from vidcap.recipes.loading import load_recipe
from vidcap.settings.sections import Training

EPOCHS = 3
_PARTS = (  # of captions of about ten words, which begin alike as often as MSR-VTT's do
    ("a man", "a woman", "a man", "a group of people", "someone", "a cartoon character", "two men", "there is a girl"),
    ("is talking about", "shows", "is playing with", "looks at", "explains how to use", "is standing beside"),
    ("a red car", "some food", "a video game", "an old guitar", "the camera", "a small dog", "a new phone"),
    ("in a kitchen", "on a stage", "", "while music plays", "outside", "in front of a large crowd"),
)


def measure(options: Options) -> None:
    count, timed_steps = (150, 20) if hardware.has_cuda() else (24, 6)
    clips, random = short_clips(options, count), np.random.default_rng(0)
    feature = replace(load_recipe("default").features["vision"], frames=1)
    assets, step = feature.find_assets(options.scratch, "auto"), _plain_step(library := Library())
    same, default = hardware.number_type("auto"), hardware.backbone_type("auto")
    for each, tower in dict.fromkeys([(1, same), (20, same), (1, default)]):
        extractors = {"vision": Extractor(feature, assets, precision=tower)}
        list(run_pass(extractors, [Clip(clip) for clip in clips[: hardware.cores()]]))  # which starts the workers
        captions = [[" ".join(map(random.choice, _PARTS)).strip() for _ in range(each)] for _ in clips]
        examples = cycle((clip, own[0]) for clip, own in zip(clips, captions, strict=True))

        def plain(steps: int, examples=examples) -> float:
            return fastest(lambda: [step(*zip(*islice(examples, 2), strict=True)) for _ in range(steps)], repeats=1)[0]

        plain(2)
        before, start = plain(timed_steps // 2), time.perf_counter()
        rows = [arrays["vision"] for _, arrays in run_pass(extractors, [Clip(clip) for clip in clips])]
        train = Split(Clips({"vision": rows}, [None] * count), None, captions)
        val = Split(train.clips[:1], None, captions[:1])  # since the plain loop validates nothing
        given = {"settings": Training(), "seed": 0, "precision": "auto", "state": options.scratch, "vocabulary": None}
        job = TrainingJob(name="tuning", train=train, val=val, fingerprint=str(each), extractors=extractors, **given)
        replace(library.design, epochs=EPOCHS).fit(job, options.scratch)
        ours = time.perf_counter() - start
        theirs = (before + plain(timed_steps // 2)) / timed_steps * EPOCHS * count * each / 2
        work = f"{count} clips with {each} caption{'s' * (each > 1)} each, and the vision tower in {tower}"
        show(work, 1, "", ours, "transformers with peft", theirs)


def _plain_step(library: Library):
    names = [name for name, each in library.model.named_modules() if isinstance(each, torch.nn.Linear)]
    adapted = [name for name in names if ".text_model." in name]
    model = peft.get_peft_model(library.model, peft.LoraConfig(r=library.design.rank, target_modules=adapted))
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(parameters, library.design.rate, fused=True)

    def step(clips: list[Path], captions: list[str]) -> None:
        inputs = library.inputs(clips, captions)
        ignored = (inputs["attention_mask"] == 0) | (inputs["input_ids"] == model.config.image_token_id)
        with hardware.autocast("auto"):
            loss = model(**inputs, labels=inputs["input_ids"].masked_fill(ignored, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step
