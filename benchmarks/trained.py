"""The model that --model names, through Python, the command and HTTP."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import VIDCAP, Options, fastest, show, show_stage
from benchmarks.inputs import short_clips
from benchmarks.interfaces import post, serving


def measure(options: Options) -> None:
    from vidcap.captioner import Captioner

    if not options.model:
        print("  It needs --model.")
        return
    from_cold(model := options.model.absolute(), (clips := short_clips(options, 8))[0])
    captioner = Captioner(model)
    show("Captioner.caption, one clip", 1, "", *fastest(partial(captioner.caption, clips[0]), repeats=2))
    over_http(model, clips, captioner)


def from_cold(model: Path | str, clip: Path) -> None:
    """Call it before this process loads a model, since a child's peak memory starts at its parent's."""
    show_stage("vidcap caption, one clip from cold", [*VIDCAP, "caption", clip, "--model", model])


def over_http(model: Path | str, clips: list[Path], captioner) -> None:
    with serving([*VIDCAP, "serve", "--model", model]) as url, ThreadPoolExecutor(len(clips)) as clients:
        show("vidcap serve, one clip", 1, "", *fastest(partial(post, url, clips[0]), repeats=2))
        works = (lambda: list(clients.map(partial(post, url), clips)), partial(captioner.caption, clips))
        served, called = fastest(*works, repeats=1)
        show(f"vidcap serve, {len(clips)} clients", len(clips), "clips", served, "Captioner.caption", called)
