"""Dense trajectories as a feature: tracked in the workers on a CPU, and here, from the workers' frames, on a GPU."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from safetensors.numpy import load_file

from vidcap import hardware
from vidcap.data.video import Clip, Fit, read_frames
from vidcap.data.workers import results, streams
from vidcap.errors import ClipError
from vidcap.features import trajectories
from vidcap.features.backbones.weights import Assets
from vidcap.features.codebooks import CODEBOOKS
from vidcap.features.extractor import Arrays, Extractor
from vidcap.features.sampling import EveryFrameTask, decode
from vidcap.recipes.settings import Trajectories

T = TypeVar("T")

Work = Callable[[Iterable[np.ndarray], str], T]  # frames, device

# A GPU tracks faster than one worker decodes, so the workers must get through whole clips before their turn comes.
_CHUNKS_AHEAD = 48  # about 200 MB a worker: 30 seconds at 320x240


def over_frames(short_side: int, tasks: list[tuple[Work[T], Clip]]) -> Iterator[T | ClipError]:
    """Run each piece of work on its clip's frames, scaled down to the working size."""
    fit = Fit(scale=short_side, shrink_only=True)
    if not hardware.has_cuda():
        yield from results(partial(_on_cpu, fit), tasks)
        return
    wanted = (EveryFrameTask(clip, fit) for _, clip in tasks)
    decoded = streams(decode, wanted, tasks_ahead=1, items_ahead=_CHUNKS_AHEAD)
    for (work, _), chunks in zip(tasks, decoded, strict=True):
        try:
            yield work((frame for _, chunk in chunks for frame in chunk), "cuda")
        except ClipError as error:
            yield error


def _on_cpu(fit: Fit, task: tuple[Work[T], Clip]) -> T:
    work, clip = task
    return work(read_frames(clip, fit), "cpu")


def encode_clips(variants: Mapping[str, Extractor], clips: list[Clip]) -> Iterator[Arrays | ClipError]:
    """Each clip's bag of features, for `dt`, `idt` or both at once."""
    settings = next(iter(variants.values())).settings
    assert isinstance(settings, Trajectories)
    books = {variant: item.assets for variant, item in variants.items() if item.assets}
    return over_frames(settings.short_side, [(partial(_encode, books), clip) for clip in clips])


@lru_cache(maxsize=4)
def _codebooks(assets: Assets) -> dict[str, np.ndarray]:
    return load_file(assets.folder / CODEBOOKS)


def _encode(books: dict[str, Assets], frames: Iterable[np.ndarray], device: str) -> Arrays:
    histograms = trajectories.encode(frames, {variant: _codebooks(book) for variant, book in books.items()}, device)
    return {variant: histogram[None] for variant, histogram in histograms.items()}


def sample_descriptors(
    variants: tuple[str, ...], limit: int, seed: int, frames: Iterable[np.ndarray], device: str
) -> Arrays:
    return trajectories.sample(frames, variants, limit, seed, device)


def export_records(variant: str, frames: Iterable[np.ndarray], device: str) -> np.ndarray:
    return trajectories.export(frames, variant, device)


def compile_kernels(extractor: Extractor) -> None:
    """numba keeps what it compiles on disk, so one worker's effort serves them all."""
    assert extractor.assets
    books = {extractor.variant: extractor.assets}
    if hardware.has_cuda():
        _encode_noise("cuda", books)
    else:
        list(results(partial(_encode_noise, "cpu"), [books]))


def _encode_noise(device: str, books: dict[str, Assets]) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    still = noise[:, :64]  # so that some motion is not the camera's
    _encode(books, (np.hstack([still, np.roll(noise[:, 64:], frame, axis=0)]) for frame in range(17)), device)
