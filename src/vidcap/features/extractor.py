"""An extractor: all that decides a feature's values, and the call that computes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from vidcap.data import video
from vidcap.data.video import Clip
from vidcap.data.workers import results, with_retry
from vidcap.errors import ClipError
from vidcap.features.backbones.weights import Assets, family_of, model_files
from vidcap.hardware import number_type
from vidcap.recipes.schema import to_plain
from vidcap.recipes.settings import Feature, Frames, Precomputed, Pyramid, Trajectories
from vidcap.storage import digest

# Part of every cache key. A kind's number goes up when its values change, which tests on fixed outputs enforce.
VERSIONS = {"frames": 1, "pyramid": 1, "segments": 1, "trajectories": 1, "precomputed": 1}

Arrays = dict[str, np.ndarray]  # a (rows, size) float32 array for each feature


def portable(settings: Feature) -> Feature:
    """The settings without the places that files came from; the files' hashes stand for those."""
    if isinstance(settings, Trajectories):
        return replace(settings, codebooks=None)
    if isinstance(settings, Precomputed):
        return replace(settings, path="", weights=None, revision=None)
    return replace(settings, weights=None, revision=None)


@dataclass(frozen=True)
class Extractor:
    settings: Feature
    assets: Assets | None  # a backbone's weights, or codebooks
    decoder: str = "pyav"
    precision: str = "auto"

    @cached_property
    def key(self) -> str:
        settings = self.settings
        fixed = [VERSIONS[settings.kind], video.VERSION, self.decoder, self.assets and self.assets.hash]
        if isinstance(settings, Trajectories):  # how the codebooks were fitted no longer matters
            return digest([*fixed, settings.variant, settings.short_side])
        return digest([*fixed, number_type(self.precision), to_plain(portable(settings))])

    @property
    def variant(self) -> str:
        """Tells apart the features that one pass over a clip gives."""
        if isinstance(self.settings, Pyramid):
            return self.settings.pooling
        return self.settings.variant if isinstance(self.settings, Trajectories) else self.key

    @property
    def shared_pass(self) -> str:
        if isinstance(self.settings, Trajectories):
            return f"trajectories {self.settings.short_side}"
        if isinstance(self.settings, Pyramid):
            return replace(self, settings=replace(self.settings, pooling="mean_mean")).key
        if isinstance(self.settings, Frames) and self.decoder == "pyav":  # decord gives frames in only one size
            return "frames"
        return self.key

    def files(self) -> dict[str, Path]:
        """Those of its assets that a model must hold."""
        assert self.assets
        if isinstance(self.settings, Trajectories):
            return {path.name: path for path in self.assets.folder.glob("*.safetensors")}
        return model_files(self.assets.folder, family_of(str(self.settings.backbone)))

    def ready_a_worker(self) -> None:
        """Start a worker, and have it import and compile what this feature needs."""
        if isinstance(self.settings, Trajectories):
            from vidcap.features.motion import compile_kernels

            compile_kernels(self)
        elif not isinstance(self.settings, Precomputed):
            list(results(video.import_decoder, [None]))


def passes(extractors: Mapping[str, Extractor]) -> list[dict[str, Extractor]]:
    """Group the features that share their decoding, and perhaps most of their work."""
    groups: dict[tuple[str, int], dict[str, Extractor]] = {}
    rivals: dict[tuple[str, str], list[str]] = {}  # one pass gives each variant once, with one set of codebooks
    for name, extractor in extractors.items():
        keys = rivals.setdefault((extractor.shared_pass, extractor.variant), [])
        keys.append(extractor.key)
        groups.setdefault((extractor.shared_pass, keys.index(extractor.key)), {})[name] = extractor
    return list(groups.values())


def run_pass(group: Mapping[str, Extractor], clips: Sequence[Clip]) -> Iterator[tuple[int, Arrays | ClipError]]:
    """Each clip's index with its features, or with the reason why it has none."""
    if not clips:
        return
    first = next(iter(group.values()))
    variants = {extractor.variant: extractor for extractor in group.values()}
    if isinstance(first.settings, Trajectories):
        from vidcap.features.motion import encode_clips

        attempt = partial(encode_clips, variants)
    else:
        from vidcap.features.embedding import embed_clips

        attempt = partial(embed_clips, variants)
    for index, outcome in with_retry(attempt, [replace(clip, decoder=first.decoder) for clip in clips]):
        if isinstance(outcome, ClipError):
            yield index, outcome
            continue
        arrays = {name: outcome[extractor.variant] for name, extractor in group.items()}
        broken = next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)
        yield index, ClipError(f"its feature {broken} is not finite; try precision=float32") if broken else arrays
