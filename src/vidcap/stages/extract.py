"""Compute one feature for every clip, through the per-clip cache, or gather it from precomputed arrays."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vidcap.data.video import Clip
from vidcap.data.videos_folder import NameIndex
from vidcap.errors import stop_if_transient, unless_failed
from vidcap.features.cache import ClipCache
from vidcap.features.extractor import Extractor, Extractors, Feature
from vidcap.features.passes import passes
from vidcap.features.table import write_table
from vidcap.stages.codebooks import videos_by_hash, with_codebooks
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import HASHES
from vidcap.storage import read_json, write_json


def run(layout: Layout, out: Path, name: str, extractor: Extractor[Feature], companions: Extractors) -> None:
    """The companions that share this feature's pass are cached along with it, so their own stages only gather."""
    hashes = HASHES.read(layout)
    if not extractor.settings.NEEDS_VIDEO:
        arrays = extractor.settings.arrays()
        keys = NameIndex(((key, key) for key in arrays), "arrays").match(hashes)
        write_table(out, None, ((clip, "", arrays[unless_failed(keys[clip])]) for clip in hashes), {})
        return
    # On a cluster the shards filled the cache, and this pod may have other hardware than most of them had.
    used = sorted(read_json(file) for file in layout.output("shard").glob("[!.]*.json"))
    precision = max(used, key=used.count, default=extractor.precision)
    extractors = {each: replace(item, precision=precision) for each, item in with_codebooks(layout, companions).items()}
    group, cache = next(group for group in passes(extractors) if name in group), ClipCache(layout.state)
    failed, key = _fill(cache, group, videos_by_hash(layout)), group[name].key
    good = ((clip, content, cache.get(key, content)) for clip, content in hashes.items() if content not in failed)
    write_table(out, key, good, {clip: failed[content] for clip, content in hashes.items() if content in failed})


def fill_shard(layout: Layout, extractors: Extractors, index: int, count: int) -> None:
    """Cache every feature for one of `count` equal shares of the videos, and note the number type."""
    clips = dict(sorted(videos_by_hash(layout).items()))
    paths = set(list(dict.fromkeys(clip.path for clip in clips.values()))[index::count])
    share = {content: clip for content, clip in clips.items() if clip.path in paths}
    for group in passes(with_codebooks(layout, extractors)):
        _fill(ClipCache(layout.state), group, share)
    write_json(layout.output("shard") / f"{index}.json", next(iter(extractors.values())).precision)


def _fill(cache: ClipCache, group: Extractors, videos: Mapping[str, Clip]) -> dict[str, str]:
    failed = cache.fill(group, videos)
    stop_if_transient((videos[content], error) for content, error in failed.items())
    return {content: str(error) for content, error in failed.items()}
