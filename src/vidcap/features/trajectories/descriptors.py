"""From tracks to records. Histograms are computed only along tracks that are known to survive pruning."""

from itertools import pairwise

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
        # A row for each track. With both kinds these are dt's tracks, and the column "idt" marks those that idt keeps.
        self.table: dict[str, Array] = {}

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
        (rows,) = xp.where(new.pop("dt" if "dt" in self.flows else "idt"))
        new = {name: column[rows] for name, column in new.items()}
        for key in ["hog"] + [f"{kind} {name}" for kind in self.flows for name in MOTION]:
            columns = spec.DESCRIPTORS[key.split()[-1]]
            new[key] = backend.zeros((len(rows), columns.stop - columns.start), xp.int32)
        self.table = {name: xp.concatenate([self.table[name], new[name]]) for name in new} if self.table else new

    def describe(self, first: int, count: int) -> dict[str, Records]:
        """Add these frames' histograms, and remove the tracks that end in them. Returns their records, if any."""
        if not self.table:
            return {}
        # Whatever waits for the device comes first, so that the host prepares the next batch while the kernels run.
        table, slots, patches = self.table, self.window.span(first, count), self._patches(first, count)
        ended = int((table["birth"] <= first + count - STEPS).sum())
        rows = {kind: self.xp.where(table[kind][:ended])[0] if kind in table else slice(ended) for kind in self.flows}

        def accumulate(key: str, x: Array, y: Array | None, patches: Array) -> None:
            sums = table[key].reshape(-1, table[key].shape[1] // TIME_CELLS)
            self.backend.kernels.describe(x[slots], None if y is None else y[slots], patches, sums)

        for k, part in patches["all"].items():
            accumulate("hog", self.grey.levels[k], None, part)
        for kind, (u, v) in self.flows.items():
            for k, part in patches.get(kind, patches["all"]).items():
                accumulate(f"{kind} hof", u.levels[k], v.levels[k], part)
                accumulate(f"{kind} mbhx", u.levels[k], None, part)
                accumulate(f"{kind} mbhy", v.levels[k], None, part)
        records = {kind: self._records(kind, rows[kind]) for kind in self.flows} if ended else {}
        self.table = {name: column[ended:] for name, column in table.items()}
        return records

    def _patches(self, first: int, count: int) -> dict[str, dict[int, Array]]:
        """By level, the patches in these frames of "all" tracks, and those of "idt" if it keeps only some."""
        xp, table = self.xp, self.table
        frame = table["birth"][:, None] + self.backend.arange(-first, STEPS - first)
        track, step = xp.where((frame >= 0) & (frame < count))
        frame, top, left = frame[track, step], table["top"][track, step], table["left"][track, step]
        level = table["level"][track]
        order = xp.argsort((level * count + frame) * self.window.levels[0].height + top)
        patches = xp.stack([frame, top, left, track * TIME_CELLS + step // STEPS_PER_CELL], 1)[order]
        level = level[order]
        groups = {"all": self._by_level(level, patches)}
        if "idt" in table:
            (rows,) = xp.where(table["idt"][track[order]])
            groups["idt"] = self._by_level(level[rows], patches[rows])
        return groups

    def _by_level(self, level: Array, patches: Array) -> dict[int, Array]:
        bounds = self.xp.searchsorted(level, self.backend.arange(len(self.window.levels) + 1)).tolist()
        return {k: patches[start:stop] for k, (start, stop) in enumerate(pairwise(bounds)) if start < stop}

    def _records(self, kind: str, rows: Array | slice) -> Records:
        table, full = self.table, self.window.levels[0]
        birth = table["birth"][rows]
        records = self.backend.zeros((len(birth), spec.RECORD_SIZE))
        records[:, 0] = birth + STEPS
        records[:, 1:6] = table["statistics"][rows]
        records[:, 6] = self.scales[table["level"][rows]]
        records[:, 7] = (records[:, 1] / full.width).clip(0, spec.MAX_RELATIVE)
        records[:, 8] = (records[:, 2] / full.height).clip(0, spec.MAX_RELATIVE)
        descriptors = records[:, spec.INFO_SIZE :]
        for name, columns in spec.DESCRIPTORS.items():
            descriptors[:, columns] = table[name if name == "hog" else f"{kind} {name}"][rows]
        descriptors[:, spec.DESCRIPTORS["shape"].stop :] *= 1 / (STEPS_PER_CELL * spec.ROOT_UNIT)
        return records
