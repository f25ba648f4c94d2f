"""From tracks to records. Histograms are computed only along tracks that are known to survive pruning."""

from collections.abc import Iterator

import numpy as np

from . import spec
from .spec import PATCH, STEPS, TIME_CELLS, Array, Records
from .tracks import Tracks, measure, step_lengths
from .window import Flow, Planes, Window

STEPS_PER_CELL = STEPS // TIME_CELLS
MOTION = ("hof", "mbhx", "mbhy")


class Describer:
    """Holds the surviving tracks, oldest first, until all their frames have been described."""

    def __init__(self, window: Window, grey: Planes, flows: dict[str, Flow]) -> None:
        self.window = window
        self.backend = backend = window.backend
        self.xp = backend.xp
        self.grey = grey
        self.flows = flows  # by the kinds wanted
        self.scales = backend.array([level.scale for level in window.levels], self.xp.float32)
        self.last_corner = backend.array(np.array([level.shape for level in window.levels]) - PATCH)
        self.table: dict[str, Array] = {}  # a row for each track

    def add(self, tracks: Tracks) -> None:
        """Prune new tracks, and keep what their records need besides the histograms."""
        xp, backend = self.xp, self.backend
        scale = self.scales[tracks.level][:, None]
        statistics, keep = measure(xp, tracks.x * scale, tracks.y * scale)
        new = {"birth": tracks.birth, "level": tracks.level, "statistics": statistics}
        for kind, flow in self.flows.items():
            dx, dy = (part.flat.take(tracks.pixel) for part in flow)
            lengths = step_lengths(xp, dx, dy)
            total = lengths.sum(1)[:, None].clip(min=1e-9)
            new[f"{kind} shape"] = xp.stack([dx, dy], 2).reshape(-1, 2 * STEPS) / total
            new[kind] = keep & (xp.amax(lengths * scale, 1) > spec.MIN_RESIDUAL_STEP) if kind == "idt" else keep
        last = self.last_corner[tracks.level]
        for axis, (name, points) in enumerate([("top", tracks.y), ("left", tracks.x)]):
            corner = backend.array(points[:, :STEPS].round(), xp.int64) - PATCH // 2
            new[name] = xp.minimum(corner.clip(min=0), last[:, axis : axis + 1])
        (rows,) = xp.where(new["dt"] if "dt" in self.flows else new["idt"])
        new = {name: column[rows] for name, column in new.items()}
        for key in ["hog"] + [f"{kind} {name}" for kind in self.flows for name in MOTION]:
            columns = spec.DESCRIPTORS[key.split()[-1]]
            new[key] = backend.zeros((len(rows), columns.stop - columns.start), xp.int32)
        self.table = {name: xp.concatenate([self.table[name], new[name]]) for name in new} if self.table else new

    def describe(self, first: int, count: int) -> None:
        """Add the histograms of these frames to the tracks that pass through them."""
        if not self.table:
            return
        xp, table, slots = self.xp, self.table, self.window.span(first, count)
        frame = table["birth"][:, None] + self.backend.arange(-first, STEPS - first)
        track, step = xp.where((frame >= 0) & (frame < count))
        frame, top, left = frame[track, step], table["top"][track, step], table["left"][track, step]
        level = table["level"][track]
        order = xp.argsort((level * count + frame) * self.window.levels[0].height + top)
        patches = xp.stack([frame, top, left, track * TIME_CELLS + step // STEPS_PER_CELL], 1)[order]
        level, track = level[order], track[order]

        def accumulate(key: str, x: Array, y: Array | None, patches: Array) -> None:
            sums = table[key].reshape(-1, table[key].shape[1] // TIME_CELLS)
            self.backend.kernels.describe(x[slots], None if y is None else y[slots], patches, sums)

        for k, part in self._by_level(level, patches):
            accumulate("hog", self.grey.levels[k], None, part)
        for kind, (u, v) in self.flows.items():
            (rows,) = xp.where(table[kind][track])
            for k, part in self._by_level(level[rows], patches[rows]):
                accumulate(f"{kind} hof", u.levels[k], v.levels[k], part)
                accumulate(f"{kind} mbhx", u.levels[k], None, part)
                accumulate(f"{kind} mbhy", v.levels[k], None, part)

    def _by_level(self, level: Array, patches: Array) -> Iterator[tuple[int, Array]]:
        bounds = self.xp.searchsorted(level, self.backend.arange(len(self.window.levels) + 1)).tolist()
        for k in range(len(self.window.levels)):
            if bounds[k] < bounds[k + 1]:
                yield k, patches[bounds[k] : bounds[k + 1]]

    def finish(self, last_frame: int) -> dict[str, Records]:
        """Remove the tracks that end by this frame and return their records, or nothing if there are none."""
        count = int((self.table["birth"] + STEPS <= last_frame).sum()) if self.table else 0
        if not count:
            return {}
        done = {name: column[:count] for name, column in self.table.items()}
        self.table = {name: column[count:] for name, column in self.table.items()}
        return {kind: self._records(done, kind) for kind in self.flows}

    def _records(self, done: dict[str, Array], kind: str) -> Records:
        xp, full = self.xp, self.window.levels[0]
        (rows,) = xp.where(done[kind])
        records = self.backend.zeros((len(rows), spec.RECORD_SIZE))
        records[:, 0] = done["birth"][rows] + STEPS
        records[:, 1:6] = done["statistics"][rows]
        records[:, 6] = self.scales[done["level"][rows]]
        records[:, 7] = (records[:, 1] / full.width).clip(0, spec.MAX_RELATIVE)
        records[:, 8] = (records[:, 2] / full.height).clip(0, spec.MAX_RELATIVE)
        descriptors = records[:, spec.INFO_SIZE :]
        for name, columns in spec.DESCRIPTORS.items():
            descriptors[:, columns] = done[name if name == "hog" else f"{kind} {name}"][rows]
        descriptors[:, spec.DESCRIPTORS["shape"].stop :] *= 1 / (STEPS_PER_CELL * spec.ROOT_UNIT)
        return records
