"""Fit trajectory codebooks on a seeded sample of the training clips, and keep them by what they were fitted on."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vidcap import hardware
from vidcap.data import video
from vidcap.data.video import Clip
from vidcap.data.workers import with_retry
from vidcap.errors import ClipError, VidcapError, stop_if_transient
from vidcap.features.backbones.weights import Assets
from vidcap.features.extractor import VERSIONS
from vidcap.progress import reporting, say
from vidcap.recipes.schema import to_plain
from vidcap.recipes.settings import Trajectories
from vidcap.storage import digest, file_hash, read_json, replacing, write_json

CODEBOOKS = "codebooks.safetensors"
_SPARE = 2  # each clip offers twice its share, since some have few trajectories or none


class CodebookStore:
    """Codebooks by content hash, and which of them each set of clips and settings gave."""

    def __init__(self, state: Path) -> None:
        self._root = state / "codebooks"

    def add(self, file: Path, fitted_on: str | None = None) -> Assets:
        from vidcap.features import trajectories

        try:
            books = load_file(file)
        except (OSError, SafetensorError) as error:
            raise VidcapError(f"Cannot read codebooks from {file}: {error}") from error
        sizes = {name: (columns.stop - columns.start,) for name, columns in trajectories.DESCRIPTORS.items()}
        if {name: book.shape[1:] for name, book in books.items()} != sizes:
            raise VidcapError(f"{file} does not hold the five trajectory codebooks ({', '.join(sizes)}).")
        content = file_hash(file)
        with replacing(self._root / content / CODEBOOKS) as draft:
            shutil.copyfile(file, draft)
        if fitted_on:
            write_json(self._root / f"{fitted_on}.json", content)
        return Assets(self._root / content, content)

    def find(self, fitted_on: str) -> Assets | None:
        record = self._root / f"{fitted_on}.json"
        return Assets(self._root / read_json(record), read_json(record)) if record.exists() else None

    def fit(self, features: Iterable[Trajectories], clips: Mapping[str, Path], decoder: str) -> None:
        """Fit whichever of these features' codebooks are not there yet. `clips` are the training clips, by hash."""
        passes: dict[Trajectories, dict[str, str]] = {}  # dt and idt are sampled in one pass
        for settings in features:
            if not self.find(key := fitting_key(settings, clips, decoder)):
                passes.setdefault(replace(settings, improved=False), {})[settings.variant] = key
        for settings, keys in passes.items():
            self._root.mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / f".{digest(keys)}.lock"):  # runs on one volume share the scratch folder
                if not all(map(self.find, keys.values())):
                    self._fit_pass(settings, keys, clips, decoder)

    def _fit_pass(self, settings: Trajectories, keys: dict[str, str], clips: Mapping[str, Path], decoder: str) -> None:
        from vidcap.features import trajectories

        scratch = self._root / f"samples-{digest(keys)}"  # outlives a kill, and goes once the codebooks are in
        chosen = sorted(clips, key=lambda clip: digest([settings.seed, clip]))[: settings.sample_clips]
        _collect(settings, tuple(keys), {clip: Clip(clips[clip], decoder) for clip in chosen}, scratch)
        for variant, key in keys.items():
            files = [scratch / f"{clip}.npz" for clip in chosen]
            none = np.zeros((0, trajectories.DESCRIPTOR_SIZE), np.float32)
            samples = _evenly([none, *(np.load(file)[variant] for file in files if file.exists())], settings.samples)
            say(f"{variant}: fitting five {settings.words:,}-word codebooks on {len(samples):,} trajectories.")
            device = "cuda" if hardware.has_cuda() else "cpu"
            with replacing(scratch / CODEBOOKS) as draft:
                draft.write_bytes(save(trajectories.fit_codebooks(samples, settings.words, settings.seed, device)))
            self.add(scratch / CODEBOOKS, key)
        shutil.rmtree(scratch, ignore_errors=True)


def fitting_key(settings: Trajectories, clip_hashes: Iterable[str], decoder: str) -> str:
    return digest([VERSIONS[settings.kind], video.VERSION, decoder, to_plain(settings), sorted(clip_hashes)])


def _collect(settings: Trajectories, variants: tuple[str, ...], clips: dict[str, Clip], scratch: Path) -> None:
    from vidcap.features.motion import over_frames, sample_descriptors

    limit = -(-_SPARE * settings.samples // len(clips))
    pending = [clip for clip in clips if not (scratch / f"{clip}.npz").exists()]
    seeds = {clip: int(digest([settings.seed, clip])[:7], 16) for clip in pending}
    tasks = [(partial(sample_descriptors, variants, limit, seeds[clip]), clips[clip]) for clip in pending]
    failures = []
    with reporting("sampling trajectories", len(tasks), "clip") as progress:
        for index, outcome in with_retry(partial(over_frames, settings.short_side), tasks):
            if isinstance(outcome, ClipError):  # extraction will set such a clip aside, with its reason
                failures.append((clips[pending[index]].path, outcome))
            else:
                with replacing(scratch / f"{pending[index]}.npz") as draft:
                    np.savez(draft, allow_pickle=False, **outcome)
            progress.update()
    stop_if_transient(failures)


def _evenly(samples: list[np.ndarray], count: int) -> np.ndarray:
    """Up to `count` rows, taken from the clips in turn."""
    turns = np.concatenate([np.arange(len(sample)) for sample in samples])
    return np.concatenate(samples)[np.argsort(turns, kind="stable")[:count]]
