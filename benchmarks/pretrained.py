"""The untuned pretrained model through the command, Python and HTTP, beside its own library's `generate`.

Small is clips of MSR-VTT's size, and large is in full HD. Both sides read the middle frame and write one sentence.
"""

from functools import partial
from importlib.util import find_spec
from urllib.request import urlopen

from benchmarks.harness import VIDCAP, Options, fastest, show, show_stage
from benchmarks.inputs import short_clips
from benchmarks.interfaces import serving


def measure(options: Options) -> None:
    from benchmarks.library import Library
    from vidcap import hardware
    from vidcap.captioner import Captioner

    count, batch = (100, 100) if hardware.has_cuda() else (16, 16)
    clips, captioner, library = short_clips(options, count), Captioner(None), Library()
    ours, theirs = fastest(partial(captioner.caption, clips), partial(library.generate, clips, batch), repeats=2)
    show(f"Captioner.caption, {count} clips", count, "clips", ours, "batched `generate`", theirs)
    ours, theirs = fastest(partial(captioner.caption, clips[0]), partial(library.generate, clips[:1], 1), repeats=2)
    show("the same, one clip", 1, "", ours, "`generate`", theirs)
    if not find_spec("uvicorn"):  # a bare GPU host
        return
    show_stage("vidcap caption, one clip from cold", [*VIDCAP, "caption", clips[0], "--model", "pretrained"])
    with serving([*VIDCAP, "serve", "--model", "pretrained"]) as url:

        def post() -> None:
            with urlopen(f"{url}/caption", clips[0].read_bytes()) as reply:
                assert b'"error":null' in reply.read()

        show("vidcap serve, one clip", 1, "", *fastest(post, repeats=2))
