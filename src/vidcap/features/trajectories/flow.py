"""Coarse-to-fine Farneback flow at every level of the pyramid."""

from .backend import Backend
from .spec import FLOW_ITERATIONS, LEVEL_RATIO, TERMS, Array, Level


class Expansions:
    """Room for the polynomial expansions of some frames: per level, (frames, height, width, TERMS)."""

    def __init__(self, backend: Backend, levels: list[Level], frames: int) -> None:
        self.kernels = backend.kernels
        self.levels = levels
        self.terms = [backend.zeros((frames, *level.shape, TERMS)) for level in levels]

    def fill(self, grey: Array, start: int = 0) -> None:
        for level, terms in zip(self.levels, self.terms, strict=True):
            images = self.kernels.blur(grey, level.scale)
            if level.scale != 1:
                images = self.kernels.resize(images, level.height, level.width, 1.0)
            self.kernels.expand(images, terms[start : start + len(grey)])

    def carry(self, frame: int) -> None:
        """Make this frame the first of the next batch."""
        for terms in self.terms:
            terms[0] = terms[frame]

    def __getitem__(self, frames: slice) -> list[Array]:
        return [terms[frames] for terms in self.terms]


def estimate_flow(backend: Backend, before: list[Array], after: list[Array], u: list[Array], v: list[Array]) -> None:
    """Write each level's flow between two expansions into `u` and `v`, (frames, height, width) each."""
    kernels = backend.kernels
    for k in reversed(range(len(u))):
        frames, height, width = u[k].shape
        if k == len(u) - 1:
            x, y = (backend.zeros((frames, height, width)) for _ in "xy")
        else:
            x, y = (kernels.resize(part[k + 1], height, width, LEVEL_RATIO) for part in (u, v))
        for _ in range(FLOW_ITERATIONS):
            kernels.refine(before[k], after[k], x, y)
        kernels.median(x, u[k])
        kernels.median(y, v[k])
