"""The streaming algorithm, the same on every device."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from . import spec
from .backend import Backend, get_backend
from .camera import Camera
from .descriptors import Describer
from .flow import Expansions, estimate_flow
from .spec import STEPS, Level, Records
from .tracks import Tracker
from .window import Planes, Window


def track(frames: Iterable[np.ndarray], kinds: Sequence[str], device: str = "cpu") -> Iterator[dict[str, Records]]:
    """Yield blocks of (n, 436) records by kind, in order of last frame, from RGB uint8 frames of one size.

    Relative time (column 9) needs the clip's length and is left at zero; `export` fills it in.
    """
    return run(get_backend(device), frames, kinds)


def export(frames: Iterable[np.ndarray], kind: str, device: str = "cpu") -> np.ndarray:
    """All of a clip's records, (n, 436) float32."""
    count = 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal count
        for frame in frames:
            count += 1
            yield frame

    backend = get_backend(device)
    blocks = [backend.to_host(block[kind]) for block in run(backend, counted(), [kind])]
    records = np.concatenate([np.zeros((0, spec.RECORD_SIZE), np.float32), *blocks])
    records[:, 9] = ((records[:, 0] - STEPS / 2) / max(count, 1)).clip(0, spec.MAX_RELATIVE)
    return records


def run(backend: Backend, frames: Iterable[np.ndarray], kinds: Sequence[str]) -> Iterator[dict[str, Records]]:
    if not kinds or not set(kinds) <= set(spec.KINDS):
        raise ValueError(f"kinds must list one or both of {spec.KINDS}, not {kinds!r}")
    frames = _checked(frames)
    opening = list(islice(frames, STEPS + 1))
    levels = spec.pyramid(*opening[0].shape[:2]) if len(opening) > STEPS else []
    if not levels:
        return
    last, frames = opening[0], chain(opening[1:], frames)
    engine = Engine(backend, levels, kinds)
    while batch := list(islice(frames, engine.window.batch)):
        engine.push([last, *batch])
        last = batch[-1]
        yield from engine.drain(lookahead=engine.window.batch + STEPS - 1)
    yield from engine.drain(lookahead=1)


def _checked(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    shape = None
    for frame in frames:
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            raise ValueError(f"frames must be (height, width, 3) uint8, not {frame.shape} {frame.dtype}")
        shape = shape or frame.shape
        if frame.shape != shape:
            raise ValueError(f"the frame size changed from {shape[:2]} to {frame.shape[:2]}")
        # Frames wait for their batch, and a decoder may reuse its buffer meanwhile.
        yield frame.copy()


class Engine:
    """Flow runs ahead, and tracks and histograms follow at least STEPS - 1 frames behind."""

    def __init__(self, backend: Backend, levels: list[Level], kinds: Sequence[str]) -> None:
        self.backend = backend
        full = levels[0]
        batch = backend.batch(*full.shape)
        self.window = window = Window(backend, levels, batch)
        self.grey = Planes(window)
        self.flows = {"dt": (Planes(window), Planes(window))}
        self.expansions = Expansions(backend, levels, batch + 1)
        if "idt" in kinds:
            self.flows["idt"] = Planes(window), Planes(window)
            self.camera = Camera(backend, *full.shape)
            self.stabilised = Expansions(backend, levels, batch)
        self.tracker = Tracker(window)
        self.describer = Describer(window, self.grey, {kind: self.flows[kind] for kind in kinds})
        self.pushed = self.described = 0  # pairs of frames

    def push(self, frames: list[np.ndarray]) -> None:
        """Do the per-pixel work for each consecutive pair; the first frame is the previous batch's last."""
        kernels, count = self.backend.kernels, len(frames) - 1
        slots = self.window.span(self.pushed, count)
        grey, pyramid = kernels.grey(frames), self.grey[slots]
        pyramid[0][:] = grey[:-1]
        for finer, coarser in pairwise(pyramid):
            kernels.shrink(finer, coarser)
        textures = [kernels.texture(images) for images in pyramid]
        for level, texture in enumerate(textures):
            self.tracker.offer(slots, level, texture)

        carried = 1 if self.pushed else 0
        self.expansions.fill(grey[carried:], start=carried)
        before = self.expansions[:count]
        u, v = (part[slots] for part in self.flows["dt"])
        estimate_flow(self.backend, before, self.expansions[1 : count + 1], u, v)
        if "idt" in self.flows:
            self.stabilised.fill(kernels.warp(grey[:-1], grey[1:], self.camera.estimate(textures[0], u[0], v[0])))
            u, v = (part[slots] for part in self.flows["idt"])
            estimate_flow(self.backend, before, self.stabilised[:count], u, v)
        self.expansions.carry(count)
        self.pushed += count

    def drain(self, lookahead: int) -> Iterator[dict[str, Records]]:
        """Describe the oldest batches while at least `lookahead` pairs wait."""
        while (waiting := self.pushed - self.described) >= lookahead:
            first, count = self.described, min(self.window.batch, waiting)
            # A track that starts too late to finish can only block others that are later still.
            if (starts := min(count, waiting - STEPS + 1)) > 0:
                self.describer.add(self.tracker.start(first, starts, self.flows["dt"]))
            self.described += count
            if block := self.describer.describe(first, count):
                yield block
