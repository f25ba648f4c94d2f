"""Dense trajectories as a bag of features. A CPU tracks them in the workers, and a GPU from the workers' frames."""

import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vidcap import hardware
from vidcap.data import video
from vidcap.data.clip_tasks import clip_results, clip_streams, decoding_order
from vidcap.data.video import Clip, Fit, read_frames
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError, VidcapError, stop_if_transient
from vidcap.features.assets import CODEBOOKS, Assets, CodebookStore
from vidcap.features.extractor import Extractor, Feature, Outcome
from vidcap.features.sampling import chunks
from vidcap.progress import reporting, say
from vidcap.settings.schema import Count, Natural, Range, to_plain
from vidcap.storage import digest, replacing

T = TypeVar("T")
Work = Callable[..., T]  # it takes the frames, and `device` by name

_SPARE = 2  # each clip offers twice its share of the samples, since some have few trajectories or none
# A GPU tracks faster than one worker decodes, so the workers must get through whole clips before their turn comes.
_CHUNKS_AHEAD = 48  # about 200 MB a worker: 30 seconds at 320x240


@dataclass(frozen=True, kw_only=True)
class Trajectories(Feature):
    kind: str = "trajectories"
    improved: bool = False
    short_side: Annotated[int, Range(32, 2160)] = 240
    words: Count = 1000
    samples: Count = 250_000
    sample_clips: Count = 1000
    seed: Natural = 0
    codebooks: str | None = None

    ONE_ROW = True
    SOURCES = ("codebooks",)

    @property
    def variant(self) -> str:
        return "idt" if self.improved else "dt"

    def identity(self, precision: str) -> list[Any]:
        return [self.variant, self.short_side]  # the codebooks' hash stands for how they were fitted

    def joins(self, own: Extractor[Self], group: Sequence[Extractor[Self]]) -> bool:
        return all(
            each.settings.short_side == self.short_side and each.settings.variant != self.variant for each in group
        )

    @classmethod
    def extract(cls, extractors: Sequence[Extractor[Self]], clips: list[Clip]) -> Iterator[Outcome]:
        work = partial(_encode, {each.settings.variant: each.assets for each in extractors})
        return extractors[0].settings.over_frames([(work, clip) for clip in clips])

    def export(self, clip: Clip) -> np.ndarray | ClipError:
        """The raw trajectories."""
        from vidcap.features.trajectories import export

        (records,) = self.over_frames([(partial(export, kind=self.variant), clip)])
        return records

    def over_frames(self, tasks: list[tuple[Work[T], Clip]]) -> Iterator[T | ClipError]:
        """Run each piece of work on its clip's frames, scaled down to the working size."""
        fit = Fit(scale=self.short_side, shrink_only=True)
        if hardware.has_cuda():
            return _on_gpu(fit, tasks)
        return clip_results([(partial(_on_cpu, fit, work), clip) for work, clip in tasks], hardware.cores())

    def warm_up(self, own: Extractor[Self]) -> None:
        """numba keeps what it compiles on disk, so one worker's effort serves them all."""
        if hardware.has_cuda():
            _encode_noise("cuda", {self.variant: own.assets})
        else:
            list(results(partial(_encode_noise, "cpu"), [{self.variant: own.assets}]))

    def find_assets(self, state: Path, precision: str) -> Assets | None:
        if not self.codebooks:
            return None
        from vidcap.features.trajectories import DESCRIPTORS

        try:
            books = load_file(self.codebooks)
        except (OSError, SafetensorError) as error:
            raise VidcapError(f"Cannot read codebooks from {self.codebooks}: {error}") from error
        sizes = {name: (columns.stop - columns.start,) for name, columns in DESCRIPTORS.items()}
        if {name: book.shape[1:] for name, book in books.items()} != sizes:
            raise VidcapError(f"{self.codebooks} does not hold the five trajectory codebooks ({', '.join(sizes)}).")
        return CodebookStore(state).add(Path(self.codebooks))

    def fitting_key(self, clips: Iterable[str], decoder: str) -> str | None:
        return None if self.codebooks else digest([self.VERSION, video.VERSION, decoder, to_plain(self), sorted(clips)])

    def fit(self, others: Iterable[Feature], clips: Mapping[str, Clip], decoder: str, store: CodebookStore) -> None:
        from vidcap.features.trajectories import DESCRIPTOR_SIZE, fit_codebooks

        twins = {self, replace(self, improved=not self.improved)} & set(others)  # dt and idt are sampled in one pass
        keys = dict(sorted((each.variant, str(each.fitting_key(clips, decoder))) for each in {self, *twins}))
        scratch = store.root / f"samples-{digest(keys)}"  # it outlives a kill, and goes once the codebooks are in
        store.root.mkdir(parents=True, exist_ok=True)
        with FileLock(scratch.with_suffix(".lock")):  # runs on one volume share the scratch folder
            if not (missing := {variant: key for variant, key in keys.items() if not store.find(key)}):
                return
            chosen = sorted(clips, key=lambda clip: digest([self.seed, clip]))[: self.sample_clips]
            self._sample(
                tuple(keys), {scratch / f"{clip}.npz": replace(clips[clip], decoder=decoder) for clip in chosen}
            )
            files = [file for clip in chosen if (file := scratch / f"{clip}.npz").exists()]
            for variant, key in missing.items():
                none = np.zeros((0, DESCRIPTOR_SIZE), np.float32)
                samples = _evenly([none, *(np.load(file)[variant] for file in files)], self.samples)
                say(f"{variant}: fitting five {self.words:,}-word codebooks on {len(samples):,} trajectories.")
                books = fit_codebooks(samples, self.words, self.seed, "cuda" if hardware.has_cuda() else "cpu")
                with replacing(scratch / CODEBOOKS) as draft:
                    draft.write_bytes(save(books))
                store.add(scratch / CODEBOOKS, key)
            shutil.rmtree(scratch, ignore_errors=True)

    def _sample(self, variants: tuple[str, ...], clips: dict[Path, Clip]) -> None:
        """Save some of each clip's descriptors in the file that is named for its hash, unless that file exists."""
        from vidcap.features.trajectories import sample

        work = partial(sample, kinds=variants, limit=-(-_SPARE * self.samples // len(clips)))
        lacking = [file for file in clips if not file.exists()]
        pending = [lacking[at] for at in decoding_order([clips[file] for file in lacking])]
        seeds = {file: int(digest([self.seed, file.stem])[:7], 16) for file in pending}
        tasks: list[tuple[Work[Any], Clip]] = [(partial(work, seed=seeds[file]), clips[file]) for file in pending]
        failures = []
        with reporting("sampling trajectories", len(tasks), "clip") as progress:
            for index, outcome in with_retry(partial(self.over_frames), tasks):
                if isinstance(outcome, ClipError):  # extraction will set such a clip aside, with its reason
                    failures.append((clips[pending[index]], outcome))
                else:
                    with replacing(pending[index]) as draft:
                        np.savez(draft, **outcome)
                progress.update()
        stop_if_transient(failures)


def _on_cpu(fit: Fit, work: Work[T], clip: Clip) -> T:
    return work(read_frames(clip, fit), device="cpu")


def _on_gpu(fit: Fit, tasks: list[tuple[Work[T], Clip]]) -> Iterator[T | ClipError]:
    """When memory runs out, decoding starts again at that clip, with smaller batches."""
    from vidcap.features.trajectories.backend import GPU_FRAMES

    decode = partial(chunks, partial(_every_frame, fit))
    decoded: Generator[Iterable[Any], None, None] | None = None

    def track(at: int, frames_at_once: int) -> T | ClipError:
        nonlocal decoded
        decoded = decoded or clip_streams([(decode, clip) for _, clip in tasks[at:]], 1, _CHUNKS_AHEAD)
        try:
            return tasks[at][0]((frame for _, chunk in next(decoded) for frame in chunk), device="cuda")
        except ClipError as error:
            return error
        except BaseException:
            decoded.close()
            decoded = None
            raise

    for at in range(len(tasks)):
        yield GPU_FRAMES.run(partial(track, at))
    deque(decoded or (), 0)  # so that the last worker ends its task, and is kept


def _every_frame(fit: Fit, clip: Clip) -> Iterator[tuple[int, np.ndarray]]:
    return ((0, frame) for frame in read_frames(clip, fit))


@lru_cache(maxsize=4)
def _codebooks(assets: Assets) -> dict[str, np.ndarray]:
    return load_file(assets.folder / CODEBOOKS)


def _encode(books: Mapping[str, Any], frames: Iterable[np.ndarray], device: str) -> list[np.ndarray]:
    from vidcap.features.trajectories import encode

    histograms = encode(frames, {variant: _codebooks(assets) for variant, assets in books.items()}, device)
    return [histograms[variant][None] for variant in books]


def _encode_noise(device: str, books: Mapping[str, Any]) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    still = noise[:, :64]  # so that some motion is not the camera's
    _encode(books, (np.hstack([still, np.roll(noise[:, 64:], frame, axis=0)]) for frame in range(17)), device)


def _evenly(samples: list[np.ndarray], count: int) -> np.ndarray:
    """Up to `count` rows, taken from the clips in turn."""
    turns = np.concatenate([np.arange(len(sample)) for sample in samples])
    return np.concatenate(samples)[np.argsort(turns, kind="stable")[:count]]
