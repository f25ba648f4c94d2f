"""Compute one feature for every clip, through the per-clip cache, or gather it from precomputed arrays."""

from collections.abc import Mapping
from pathlib import Path

from vidcap.data.videos_folder import NameIndex
from vidcap.errors import stop_if_transient, unless_failed
from vidcap.features.backbones.weights import Assets
from vidcap.features.cache import ClipCache
from vidcap.features.extractor import Extractor, passes
from vidcap.features.precomputed import PrecomputedArrays
from vidcap.features.table import write_table
from vidcap.recipes.settings import Precomputed, Recipe, Trajectories
from vidcap.storage import opened, read_json


def extractors_of(recipe: Recipe, weights: Mapping[str, Assets], codebooks: Path) -> dict[str, Extractor]:
    def assets(name: str) -> Assets | None:
        if isinstance(recipe.features[name], Trajectories):
            return Assets(codebooks / name, read_json(codebooks / name / "hash.json"))
        return weights.get(name)

    return {
        name: Extractor(settings, assets(name), recipe.decoder, recipe.precision)
        for name, settings in recipe.features.items()
    }


def videos_by_hash(dataset: Path) -> dict[str, Path]:
    hashes = read_json(opened(dataset, "data set") / "hashes.json")
    return {hashes[clip]: Path(path) for clip, path in read_json(dataset / "paths.json").items()}


def _video_passes(extractors: Mapping[str, Extractor]) -> list[dict[str, Extractor]]:
    return passes({name: item for name, item in extractors.items() if not isinstance(item.settings, Precomputed)})


def extract(name: str, extractors: Mapping[str, Extractor], dataset: Path, state: Path, out: Path) -> None:
    """Features that share this one's pass are cached along with it, so their own stages only gather."""
    extractor, hashes = extractors[name], read_json(opened(dataset, "data set") / "hashes.json")
    if isinstance(extractor.settings, Precomputed):
        arrays = PrecomputedArrays(Path(extractor.settings.path))
        keys = NameIndex(((key, key) for key in arrays), "arrays").match(hashes)
        write_table(out, None, ((clip, "", arrays[unless_failed(keys[clip])]) for clip in hashes), {})
        return
    cache = ClipCache(state)
    group = next(group for group in _video_passes(extractors) if name in group)
    failed = _fill(cache, group, videos_by_hash(dataset))
    good = (
        (clip, content, cache.get(extractor.key, content)) for clip, content in hashes.items() if content not in failed
    )
    write_table(
        out, extractor.key, good, {clip: failed[content] for clip, content in hashes.items() if content in failed}
    )


def fill_share(extractors: Mapping[str, Extractor], dataset: Path, state: Path, index: int, count: int) -> None:
    """Cache every feature for one of `count` equal shares of the clips."""
    share = dict(sorted(videos_by_hash(dataset).items())[index::count])
    for group in _video_passes(extractors):
        _fill(ClipCache(state), group, share)


def _fill(cache: ClipCache, group: Mapping[str, Extractor], videos: Mapping[str, Path]) -> dict[str, str]:
    failed = cache.fill(group, videos)
    stop_if_transient((videos[content], error) for content, error in failed.items())
    return {content: str(error) for content, error in failed.items()}
