"""Find the features that format 1 cached and that are still right.

Its keys did not tell bfloat16 from float32, and its frames were wrong for some kinds of video.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from vidcap.data.video import Clip
from vidcap.data.workers import results
from vidcap.errors import ClipError
from vidcap.features.extractor import Extractor, Feature
from vidcap.features.passes import run_pass
from vidcap.hardware import number_type
from vidcap.memo import Memo
from vidcap.storage import MANIFEST, digest


def old_keys(extractor: Extractor[Feature], hashes: Memo) -> list[str]:
    """The keys that the feature may have had. The hash of its weights then covered every file of certain types."""
    if not (assets := extractor.assets) or extractor.settings.VERSION > 1:
        return []
    files = [path for path in assets.folder.iterdir() if path.suffix in (".json", ".txt", ".model", ".safetensors")]
    whole_folder = digest({path.name: hashes.file_hash(path) for path in files if path.name != MANIFEST})
    return [
        digest([1, 1, extractor.decoder, content, *extractor.settings.identity(precision)])
        for content in (assets.hash, whole_folder)
        for precision in ("auto", number_type(extractor.precision))
    ]


def still_right(extractor: Extractor[Feature], cached: Mapping[str, tuple[Path, Path]]) -> Iterator[str]:
    """`cached` has each clip's video and old array, by hash. One clip is extracted again, to check the settings."""
    from vidcap.data.display import is_shown_as_stored

    plain = results(is_shown_as_stored, [video for video, _ in cached.values()])
    if unchanged := [clip for clip, outcome in zip(cached, plain, strict=True) if outcome is True]:
        video, array = cached[unchanged[0]]
        ((_, new),) = run_pass({"": extractor}, [Clip(video)])
        old = np.load(array)
        if not isinstance(new, ClipError) and np.linalg.norm(new[""] - old) <= 1e-4 * np.linalg.norm(old):
            yield from unchanged
