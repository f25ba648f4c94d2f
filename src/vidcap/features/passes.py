"""Run extractors over clips, with one pass for the features that can share it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vidcap.data.clip_tasks import decoding_order
from vidcap.data.video import Clip, Sampling, sample_together
from vidcap.data.workers import with_retry
from vidcap.errors import ClipError
from vidcap.features.extractor import Extractor, Extractors, Feature
from vidcap.features.kinds.network import NetworkFeature

Arrays = dict[str, np.ndarray]  # a clip's rows, by feature


def passes(extractors: Extractors) -> list[Extractors]:
    """Group the features that need video by the pass that gives them."""
    groups: list[dict[str, Extractor[Feature]]] = []
    for name, extractor in extractors.items():
        if extractor.settings.NEEDS_VIDEO:
            if (group := next((group for group in groups if _fits(extractor, list(group.values()))), None)) is None:
                groups.append(group := {})
            group[name] = extractor
    return list(groups)


def _fits(extractor: Extractor[Feature], group: list[Extractor[Feature]]) -> bool:
    if extractor.settings.kind != group[0].settings.kind:
        return False
    return any(other.key == extractor.key for other in group) or extractor.settings.joins(extractor, group)


def samplings(extractors: Extractors) -> list[Sampling]:
    """All the frames that these features take of a clip. There are none if any of them needs more than samples."""
    found = []
    for extractor in (each for each in extractors.values() if each.settings.NEEDS_VIDEO):
        feature = extractor.settings
        reader = feature.reader([extractor]) if isinstance(feature, NetworkFeature) else None  # type: ignore[list-item]
        if not (isinstance(reader, partial) and reader.func is sample_together and extractor.decoder == "pyav"):
            return []
        found += reader.keywords["samplings"]
    return list(dict.fromkeys(found))


def run_pass(group: Extractors, clips: Sequence[Clip]) -> Iterator[tuple[int, Arrays | ClipError]]:
    """Each clip's index with its features, or with the reason why it has none."""
    if not clips:
        return
    distinct = {extractor.key: extractor for extractor in group.values()}
    first = next(iter(group.values()))
    attempt = partial(first.settings.extract, list(distinct.values()))
    order = decoding_order(clips)
    for at, outcome in with_retry(attempt, [replace(clips[index], decoder=first.decoder) for index in order]):
        index = order[at]
        if isinstance(outcome, ClipError):
            yield index, outcome
            continue
        by_key = dict(zip(distinct, outcome, strict=True))
        arrays = {name: by_key[extractor.key] for name, extractor in group.items()}
        broken = next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)
        yield index, ClipError(f"its feature {broken} is not finite; try precision=float32") if broken else arrays
