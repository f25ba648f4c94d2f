"""Give each feature that learns from the training clips its codebooks: the pinned ones, or newly fitted ones."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vidcap.data.video import Clip
from vidcap.features.assets import CODEBOOKS, Assets, CodebookStore
from vidcap.features.extractor import Extractors
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CODEBOOKS_HASH, FITTED_ON, HASHES, TRAIN_HASHES, video_clips
from vidcap.storage import publishing


def run(layout: Layout, out: Path, extractors: Extractors) -> None:
    videos, store = videos_by_hash(layout), CodebookStore(layout.state)
    keys = fit(extractors, {clip: videos[clip] for clip in TRAIN_HASHES.read(layout) if videos}, store)
    with publishing(out, "codebooks") as draft:
        FITTED_ON.write(draft, keys)
        for name, extractor in extractors.items():  # every feature gets a folder, so that it depends on its own alone
            assets = store.find(keys[name]) if name in keys else extractor.assets
            assets = assets if assets and (assets.folder / CODEBOOKS).exists() else None
            CODEBOOKS_HASH.write(draft, assets.hash if assets else None, name)
            if assets:
                shutil.copyfile(assets.folder / CODEBOOKS, draft / name / CODEBOOKS)


def fit(extractors: Extractors, clips: Mapping[str, Clip], store: CodebookStore) -> dict[str, str]:
    """Fit the codebooks that the store lacks. Returns the key in the store of each feature that learns any."""
    keys = {}
    for name, each in extractors.items():
        if key := each.settings.fitting_key(clips, each.decoder):
            keys[name] = key
            if not store.find(key):
                each.settings.fit([other.settings for other in extractors.values()], clips, each.decoder, store)
    return keys


def with_codebooks(layout: Layout, extractors: Extractors) -> Extractors:
    """The extractors, complete with this stage's output."""
    return {
        name: replace(each, assets=Assets(layout.output("codebooks", name), content))
        if (content := CODEBOOKS_HASH.read(layout, name))
        else each
        for name, each in extractors.items()
    }


def videos_by_hash(layout: Layout) -> dict[str, Clip]:
    hashes = HASHES.read(layout)
    return {hashes[name]: clip for name, clip in video_clips(layout).items()}
