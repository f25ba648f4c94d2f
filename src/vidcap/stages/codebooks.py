"""Give each trajectory feature its codebooks: the pinned ones, or those fitted on the training clips."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from vidcap.features.backbones.weights import Assets
from vidcap.features.codebooks import CODEBOOKS, CodebookStore, fitting_key
from vidcap.recipes.settings import Recipe, Trajectories
from vidcap.stages.extract import videos_by_hash
from vidcap.storage import publishing, read_json, write_json


def codebooks(recipe: Recipe, pinned: Mapping[str, Assets], dataset: Path, state: Path, out: Path) -> None:
    features = {name: item for name, item in recipe.features.items() if isinstance(item, Trajectories)}
    videos = videos_by_hash(dataset)
    train = {clip: videos[clip] for clip in read_json(dataset / "train.json")} if features else {}
    store = CodebookStore(state)
    store.fit([item for name, item in features.items() if name not in pinned], train, recipe.decoder)
    keys = {name: fitting_key(item, train, recipe.decoder) for name, item in features.items() if name not in pinned}
    with publishing(out, "codebooks") as draft:
        write_json(draft / "fitted_on.json", keys)
        for name in recipe.features:  # a folder for every feature, so that each depends on its own alone
            assets = (pinned.get(name) or store.find(keys[name])) if name in features else None
            write_json(draft / name / "hash.json", assets and assets.hash)
            if assets:
                shutil.copyfile(assets.folder / CODEBOOKS, draft / name / CODEBOOKS)
