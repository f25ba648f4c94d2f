"""One feature of any videos, outside a pipeline run but through the same extractors and cache."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from vidcap.data import limits
from vidcap.data.captions import clip_id
from vidcap.data.video import Clip
from vidcap.data.videos_folder import expand
from vidcap.errors import ClipError, VidcapError, some
from vidcap.features.arrays import save_arrays
from vidcap.features.assets import CodebookStore
from vidcap.features.cache import ClipCache
from vidcap.features.extractor import Extractor
from vidcap.memo import HASHES, Memo
from vidcap.progress import say
from vidcap.recipes.recipe import Recipe
from vidcap.stages import codebooks
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import find_assets


def extract_to_file(
    sources: Sequence[Path],
    recipe: Recipe,
    feature: str,
    layout: Layout,
    out: Callable[[], AbstractContextManager[Path]],
) -> tuple[list[str], dict[str, str]]:
    """Write an .npz keyed by clip id to the file that `out` yields. Returns its ids, and why others are not in it."""
    settings = recipe.features[feature]
    if not settings.NEEDS_VIDEO:
        raise VidcapError(f"'{feature}' is precomputed, so there is nothing to extract.")
    assets = find_assets(recipe, [feature], layout).get(feature)
    paths, memo = _by_id(expand(sources)), Memo(layout.state / HASHES)
    hashes, failed = {}, {}
    for clip, path in paths.items():
        try:
            limits.check_video_file(path)
            hashes[clip] = memo.file_hash(path)
        except (ClipError, PermissionError) as error:
            failed[clip] = f"{path}: {error}"
    videos = {content: Clip(paths[clip]) for clip, content in hashes.items()}
    extractor = Extractor(settings, assets, recipe.decoder, recipe.precision)
    if videos and (key := settings.fitting_key(videos, recipe.decoder)):
        say(
            f"Fitting codebooks on these videos, so the histograms compare only with each other. To use those of "
            f"a run: --set features.{feature}.codebooks=runs:/RUN_ID"
        )
        codebooks.fit({feature: extractor}, videos, store := CodebookStore(layout.state))
        extractor = replace(extractor, assets=store.find(key))

    cache = ClipCache(layout.state)
    reasons = cache.fill({feature: extractor}, videos)
    failed |= {clip: f"{paths[clip]}: {reasons[content]}" for clip, content in hashes.items() if content in reasons}
    good = [clip for clip in hashes if clip not in failed]
    if good:  # or else an earlier file stays as it is
        rows = 0 if settings.ONE_ROW else slice(None)
        with out() as draft:
            save_arrays(draft, ((clip, cache.get(extractor.key, hashes[clip])[rows]) for clip in good))
    return good, failed


def _by_id(named: list[tuple[str, Path]]) -> dict[str, Path]:
    """Each video by the shortest of its names that no other shares: its stem, with its folders, with its extension."""
    names = {path: (clip_id(path.name), clip_id(name), name) for name, path in named}
    uses = Counter(choice for choices in names.values() for choice in set(choices))
    ids = {path: next((choice for choice in choices if uses[choice] == 1), "") for path, choices in names.items()}
    if clashing := [str(path) for path, clip in ids.items() if not clip]:
        raise VidcapError(f"These videos would get the same id: {some(clashing)}. Give their parent folder instead.")
    return {clip: path for path, clip in ids.items()}
