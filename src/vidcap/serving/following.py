"""Keep a server on the version that an alias names."""

import asyncio
import gc
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vidcap.bundle import Card
from vidcap.captioner import Captioner
from vidcap.data.demo import render
from vidcap.progress import say
from vidcap.serving.scheduler import Scheduler
from vidcap.tracking.downloads import release
from vidcap.tracking.locate import fetch
from vidcap.tracking.registry import registry

_LONGEST_PAUSE_SECONDS = 3600.0  # between tries of a version that does not load


@dataclass(frozen=True)
class _Version:
    number: int
    created: int  # a deleted version may leave its number to another


@dataclass
class Follower:
    workspace: Path
    name: str
    alias: str
    poll_seconds: float

    def __post_init__(self) -> None:
        self._served: tuple[_Version, Path] | None = None
        self._failed: _Version | None = None
        self._pause = self._next_try = 0.0
        self._complaint = ""

    async def run(self, scheduler: Scheduler) -> None:
        """Poll for ever. Whatever goes wrong, the version that is being served stays."""
        while True:
            try:
                await self._poll(scheduler)
            except Exception as error:
                keeping = f"Still serving version {self._served[0].number}" if self._served else "Not serving yet"
                if (complaint := f"{keeping}: {error}") != self._complaint:
                    say(complaint)
                self._complaint = complaint
            await asyncio.sleep(self.poll_seconds)

    async def _poll(self, scheduler: Scheduler) -> None:
        wanted = await asyncio.to_thread(self._resolve)
        if self._served and wanted == self._served[0]:
            self._complaint = ""
            return
        if wanted == self._failed and time.monotonic() < self._next_try:
            return
        try:
            await self._switch(scheduler, wanted)
        except Exception as error:
            # The cause may pass, but each try keeps requests waiting.
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS) if wanted == self._failed else self.poll_seconds
            self._failed, self._next_try = wanted, time.monotonic() + self._pause
            raise RuntimeError(f"version {wanted.number} does not load: {error}") from error
        finally:
            gc.collect()  # the model that is no longer needed
        say(f"Serving version {wanted.number}.")

    async def _switch(self, scheduler: Scheduler, wanted: _Version) -> None:
        folder = await asyncio.to_thread(self._fetch, wanted.number)
        try:
            await scheduler.replace(lambda: _tried(folder, wanted.number))
        except Exception:
            release(folder)
            raise
        if self._served:
            release(self._served[1])
        self._served, self._failed = (wanted, folder), None

    def _resolve(self) -> _Version:
        with registry(self.workspace, self.name) as models:
            number = models.resolve(self.alias)
            return _Version(number, models.version(number).creation_timestamp)

    def _fetch(self, number: int) -> Path:
        with registry(self.workspace, self.name) as models:
            return fetch(models, number)


def _tried(folder: Path, version: int) -> Captioner:
    """A captioner reads some of its files only when it captions, so it gets a synthetic clip before any request."""
    captioner, sizes = Captioner(folder, version), Card.read(folder).sizes
    captioner.warm_up()
    with tempfile.TemporaryDirectory(prefix="vidcap-trial-") as scratch:
        render(clip := Path(scratch, "clip.mp4"), "blue", "triangle", "left", np.random.default_rng(0))
        features = {name: [np.ones((1, sizes[name]))] for name in captioner.precomputed}
        list(captioner.explain([clip] if captioner.needs_video else [], features=features))
    return captioner
