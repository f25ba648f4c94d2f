"""Video in, caption out, through the same extractors and search that the pipeline scored."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vidcap import hardware, replicas
from vidcap.bundle import Card, fingerprint
from vidcap.data import blank
from vidcap.data.captions import category_name
from vidcap.data.clip_tasks import clip_results, decoding_order
from vidcap.data.video import Clip, Sampling
from vidcap.data.workers import with_retry
from vidcap.ensemble.alone import Alone
from vidcap.ensemble.ensemble import Choice, Ensemble
from vidcap.errors import ClipError, VidcapError, nearest
from vidcap.features.arrays import as_rows
from vidcap.features.extractor import Extractor, Extractors
from vidcap.features.passes import Arrays, passes, run_pass, samplings
from vidcap.models.data import Clips
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.loading import load_recipe
from vidcap.settings.sections import PRETRAINED
from vidcap.storage import cache_folder

Video = str | os.PathLike[str] | Clip
_Labelled = tuple[Clip, str | int | None]  # with its category
_Work = Callable[[Sequence[Clip]], Iterator[tuple[int, Arrays | ClipError]]]

_BLANK = ""  # as the name of a feature, which no recipe can use
_CLIPS_AT_ONCE = {"cpu": 32, "cuda": 512}
_CHOOSING = Lock()  # tokenizers and text encoders serve one thread at a time, and all captioners share them


class Captioner:
    def __init__(self, folder: Path | None, version: int | None = None):
        """Open a model folder, or with None the untuned pretrained model, which is downloaded if need be."""
        self.version, self._folder = version, folder and folder.absolute()
        self.ensemble: Ensemble | Alone
        if folder is None:
            self._sizes, (self._extractors, self.ensemble) = {}, _untuned()
        else:
            card = Card.read(folder := folder.absolute())
            self._sizes, self._extractors = card.sizes, card.extractors(folder)
            self.ensemble = Ensemble(folder, card.recipe, Vocabulary(card.words), card.max_words, self._extractors)
        hardware.announce(next(iter(self._extractors.values())).precision)
        self.precomputed = [name for name, item in self._extractors.items() if not item.settings.NEEDS_VIDEO]
        self.needs_video = len(self.precomputed) < len(self._extractors)
        self.categories = self.ensemble.categories

    @property
    def batch_size(self) -> int:
        return _CLIPS_AT_ONCE[hardware.device().type]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._folder) if self._folder else PRETRAINED

    @cached_property
    def samplings(self) -> list[Sampling]:
        """The frames that it takes of a clip, which a `Clip` may bring along. Empty if it needs more than samples."""
        needed = samplings(self._extractors)
        return [*needed, blank.SAMPLING] if needed else []

    def warm_up(self) -> None:
        """Load every network and compile every kernel now, and not on first use."""
        for extractor in self._extractors.values():
            extractor.settings.warm_up(extractor)

    def caption(
        self,
        videos: Video | Iterable[Video] = (),
        category: str | int | None = None,
        features: Mapping[str, Sequence[ArrayLike]] | None = None,
    ) -> list[str]:
        """One caption for each video. Raises ClipError for the first that cannot be read; `explain` goes on."""
        listed = [videos] if isinstance(videos, str | os.PathLike | Clip) else list(videos)
        captions = []
        for index, outcome in enumerate(self.explain(listed, category, features)):
            if isinstance(outcome, ClipError):
                raise ClipError(f"{listed[index] if listed else f'clip {index}'}: {outcome}")
            captions.append(outcome.caption)
        return captions

    def explain(
        self,
        videos: Sequence[Video] = (),
        category: str | int | Sequence[str | int | None] | None = None,
        features: Mapping[str, Sequence[ArrayLike]] | None = None,
    ) -> Iterator[Choice | ClipError]:
        """For each clip, its caption with the confidence and the candidates, or the reason why it has none.

        `features` gives each clip's array of every precomputed feature that the model was trained on.
        """
        features = features or {}
        if (videos or features) and (missing := [name for name in self.precomputed if name not in features]):
            raise VidcapError(
                f"This model was trained on precomputed features ({', '.join(missing)}), which it cannot extract "
                f"from a video. Pass the clips' arrays: --features {missing[0]}=PATH."
            )
        counts = {len(features[name]) for name in self.precomputed if name in features}
        counts |= {len(videos)} if self.needs_video or not counts else set()
        if len(counts) > 1:
            raise VidcapError("Give one video and one array of each precomputed feature for every clip.")
        count = counts.pop()
        if category is None or isinstance(category, str | int):
            category = [self.known_category(category)] * count
        clips = [video if isinstance(video, Clip) else Clip(Path(video)) for video in videos if self.needs_video]
        if not self.precomputed and replicas.needed(len(clips)) > 1:
            yield from self._on_several_gpus(list(zip(clips, category, strict=True)))
            return
        start = 0
        while start < count:
            end = start + self.batch_size
            while end < len(clips) and clips[end].path == clips[end - 1].path:  # a video's spans share a decoding
                end += 1
            given = {name: features[name][start:end] for name in self.precomputed}
            yield from self._explain(clips[start:end], given, category[start:end])
            start = end

    def known_category(self, category: str | int | None) -> str | None:
        if category is None or category == "":
            return None
        if not self.categories:
            raise ClipError("This model reads no category. Leave the category out.")
        if category_name(category) not in self.categories:
            raise ClipError(f"This model knows no category '{category}'. {nearest(str(category), self.categories)}")
        return category_name(category)

    def _on_several_gpus(self, clips: list[_Labelled]) -> Iterator[Choice | ClipError]:
        early, awaited = {}, 0
        for index, outcome in replicas.divided(partial(_in_replica, self._folder), clips, lambda each: each[0].path):
            early[index] = outcome
            while awaited in early:
                yield early.pop(awaited)
                awaited += 1

    def _explain(
        self,
        clips: Sequence[Clip],
        given: Mapping[str, Sequence[ArrayLike]],
        categories: Sequence[str | int | None],
    ) -> Iterator[Choice | ClipError]:
        """Each pass runs once through all the clips, and is read a batch at a time, so memory does not grow."""
        arrays: dict[int, Arrays] = {}  # of the clips that are still good
        labels: dict[int, str | None] = {}
        errors: dict[int, ClipError] = {}
        for index, category in enumerate(categories):
            try:
                labels[index] = self.known_category(category)
                arrays[index] = {name: self._rows(name, each[index]) for name, each in given.items()}
            except ClipError as error:
                errors[index] = error
        works: list[_Work] = [partial(run_pass, group) for group in passes(self._extractors)]
        running = [_Pass(work, clips, arrays, errors) for work in (*works, *([_blanks] if works else []))]
        for start in range(0, len(categories), self.batch_size):
            batch = range(len(categories))[start : start + self.batch_size]
            for each in running:
                each.run_to(batch.stop)
            ready = {index: arrays.pop(index) for index in batch if index in arrays}
            features = {name: [clip[name] for clip in ready.values()] for name in self._extractors}
            choices = self.ensemble.choose(Clips(features, [labels[index] for index in ready]))
            for index in batch:
                if index in errors:
                    yield errors[index]
                    continue
                with _CHOOSING:
                    choice = next(choices)
                yield replace(choice, confidence=0.0) if ready[index].get(_BLANK) else choice

    def _rows(self, name: str, array: ArrayLike) -> np.ndarray:
        try:
            rows = as_rows(np.asarray(array))
        except ValueError as error:
            raise ClipError(f"the rows of its {name} array differ in length") from error
        if rows.shape[1] != self._sizes[name]:
            raise ClipError(f"its {name} vectors have {rows.shape[1]} numbers, not {self._sizes[name]}")
        return rows


class _Pass:
    """Adds its results to the `arrays` of the clips that are still good, or moves a clip to the `errors`."""

    def __init__(
        self, work: _Work, clips: Sequence[Clip], arrays: dict[int, Arrays], errors: dict[int, ClipError]
    ) -> None:
        self._steps, self._count = self._run(work, clips, arrays, errors), len(clips)
        self._awaited = 0  # the first clip whose result is missing

    def run_to(self, stop: int) -> None:
        # After the last clip it runs out, so that its workers are kept for the next call.
        while (self._awaited < stop or stop == self._count) and (awaited := next(self._steps, None)) is not None:
            self._awaited = awaited

    @staticmethod
    def _run(
        work: _Work, clips: Sequence[Clip], arrays: dict[int, Arrays], errors: dict[int, ClipError]
    ) -> Iterator[int]:
        good, arrived, first = list(arrays), set(), 0
        for at, outcome in work([clips[index] for index in good]):
            if good[at] in arrays:
                if isinstance(outcome, ClipError):
                    errors[good[at]] = outcome
                    del arrays[good[at]]
                else:
                    arrays[good[at]] |= outcome
            arrived.add(at)
            while first in arrived:
                first += 1
            yield good[first] if first < len(good) else len(clips)


_opened = lru_cache(maxsize=1)(Captioner)


def _in_replica(folder: Path | None, clips: list[_Labelled]) -> Iterator[tuple[int, Choice | ClipError]]:
    videos, categories = zip(*clips, strict=True)
    return enumerate(_opened(folder).explain(videos, categories))


def _blanks(clips: Sequence[Clip]) -> Iterator[tuple[int, Arrays | ClipError]]:
    order = decoding_order(clips)
    for at, outcome in with_retry(clip_results, [(blank.is_blank, clips[index]) for index in order]):
        yield order[at], outcome if isinstance(outcome, ClipError) else {_BLANK: np.array(outcome)}


def _untuned() -> tuple[Extractors, Alone]:
    recipe = load_recipe("default")
    design = recipe.generators[PRETRAINED]
    only_the_middle: dict[str, Any] = {"frames": 1}  # which is all that it reads
    features = {name: replace(recipe.features[name], **only_the_middle) for name in design.inputs}
    extractors = {name: Extractor(each, each.find_assets(cache_folder(), "auto")) for name, each in features.items()}
    proposer = design.untuned(extractors)
    assert proposer
    return extractors, Alone(PRETRAINED, proposer)
