"""The untuned pretrained model through the command, Python and HTTP, beside its library's `generate` and llama.cpp.

Small is MSR-VTT's clips, or generated ones of their size, and large is in full HD. Each side reads the middle frame and
writes one sentence.
"""

from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import Options, fastest, show
from benchmarks.inputs import short_clips
from benchmarks.trained import from_cold, over_http


def measure(options: Options) -> None:
    from benchmarks.library import Library
    from benchmarks.llama import llama_cpp
    from vidcap import hardware
    from vidcap.captioner import Captioner

    count = 16 if options.large and not hardware.has_cuda() else 100
    clips = short_clips(options, count)
    if has_server := find_spec("uvicorn"):  # a bare GPU host has neither it nor the command
        from_cold("pretrained", clips[0])
    captioner = Captioner(None)
    with ExitStack() as stack:
        baselines = {"`generate`": Library().generate}
        if options.gguf:
            baselines["llama.cpp"] = stack.enter_context(llama_cpp(options.gguf))

        def turn(part: list, repeats: int) -> list[float]:
            return fastest(*(partial(work, part) for work in (captioner.caption, *baselines.values())), repeats=repeats)

        # The sides take turns at batches of the captioner's size. A GPU's first round captures its graphs.
        one, size, repeats = turn(clips[:1], 3), captioner.batch_size, 2 if hardware.has_cuda() else 1
        many = np.sum([turn(clips[at : at + size], repeats) for at in range(0, count, size)], axis=0)
    for at, name in enumerate(baselines, 1):
        show(f"Captioner.caption, {count} clips", count, "clips", many[0], name, many[at])
        show("the same, one clip", 1, "", one[0], name, one[at])
    if has_server:
        over_http("pretrained", clips[:8], captioner)
