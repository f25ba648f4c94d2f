"""Put the trained networks together as one model, caption the held-out clips with it, and score the captions."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vidcap import bundle
from vidcap.captioner import Captioner
from vidcap.features.extractor import Extractor, portable
from vidcap.features.table import FeatureTable
from vidcap.models.ensemble import MEMORY, NETWORKS, Choice, member_features
from vidcap.models.inputs import Clips
from vidcap.models.memory import Memory
from vidcap.progress import reporting
from vidcap.recipes.settings import ENSEMBLE, Checks, Gate, Precomputed, Recipe
from vidcap.scoring import coco
from vidcap.scoring.meteor import Meteor
from vidcap.stages.analysis import analyse
from vidcap.stages.corpus_folder import Corpus
from vidcap.storage import opened, publishing, read_json, write_json


def ensemble(
    recipe: Recipe,
    extractors: Mapping[str, Extractor],
    dataset: Path,
    features: Path,
    corpus_folder: Path,
    networks: Mapping[str, Path],
    out: Path,
) -> None:
    corpus = Corpus(corpus_folder)
    tables = {name: FeatureTable(features / name) for name in recipe.features}
    annotated = read_json(dataset / "captions.json")["clips"]
    references = {split: [annotated[clip]["captions"] for clip in ids] for split, ids in corpus.splits.items()}

    def clips_of(split: str, with_category: bool = False) -> Clips:
        arrays = {name: table.arrays(corpus.splits[split]) for name, table in tables.items()}
        return Clips(arrays, [category if with_category else None for category in corpus.categories[split]])

    # A new video has no category, so none is given. Published figures had it, so those get a like-for-like score.
    held_out = {split: (clips_of(split), references[split]) for split in ("val", "test") if corpus.splits[split]}
    if recipe.published and any(corpus.categories["val"]):
        held_out["val_with_category"] = clips_of("val", with_category=True), references["val"]

    with Meteor() as meteor, publishing(out, "ensemble") as draft:
        with publishing(draft / "model", bundle.KIND) as model:
            _assemble(model, recipe, extractors, corpus, clips_of("train"), references["train"], networks)
        chooser = Captioner(draft / "model", extractors).ensemble
        choices: dict[str, list[Choice]] = {}
        scores: dict[str, dict[str, coco.Scores]] = {"val": {}, "test": {}}
        for split, (clips, _) in held_out.items():
            with reporting(f"captioning {split}", len(clips), "clip") as progress:
                for choice in chooser.choose(clips, every_generator=True):
                    choices.setdefault(split, []).append(choice)
                    progress.update()
        captions = {split: _by_system(recipe, each) for split, each in choices.items()}
        with reporting("scoring", sum(map(len, captions.values())), "system") as progress:
            for split, systems in captions.items():
                for system, each in zip(systems, coco.score(systems.values(), held_out[split][1], meteor), strict=True):
                    scores.setdefault(split, {})[system] = each
                    progress.update()

        write_json(draft / "scores.json", scores)
        for split in ("val", "test"):
            said = captions.get(split, {}).get(ENSEMBLE, [])
            write_json(draft / f"captions_{split}.json", dict(zip(corpus.splits[split], said, strict=True)))
        evaluation, analysis = analyse(corpus, dataset, references, choices["val"], captions, recipe.decoder)
        known = corpus.splits["train"] + corpus.splits["val"]
        for name, table in tables.items():
            if isinstance(recipe.features[name], Precomputed):
                evaluation["arrays"][name] = dict(zip(known, table.checksums(known), strict=True))
        analysis["perplexities"] = {name: _perplexity(networks[name]) for name in recipe.generators}
        write_json(draft / "evaluation.json", evaluation)
        write_json(draft / "analysis.json", analysis)


def _perplexity(network: Path) -> float:
    history = read_json(network / "history.json")
    return float(history["epochs"][history["best"]]["val_perplexity"])


def _by_system(recipe: Recipe, choices: list[Choice]) -> dict[str, list[str]]:
    generators = {name: [choice.by_generator[name] for choice in choices] for name in recipe.generators}
    return {ENSEMBLE: [choice.caption for choice in choices], **generators}


def _assemble(
    folder: Path,
    recipe: Recipe,
    extractors: Mapping[str, Extractor],
    corpus: Corpus,
    train: Clips,
    captions: list[list[str]],
    networks: Mapping[str, Path],
) -> None:
    pool = recipe.pool
    for name, source in networks.items():
        for file in opened(source, "network").glob("*.safetensors"):
            (folder / NETWORKS / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / NETWORKS / name / file.name)
    if pool.pick == "consensus" or pool.neighbours:
        searched = {name: train.features[name] for name in member_features(recipe) if pool.neighbours}
        Memory.fit(captions, searched).save(folder / MEMORY)

    needed = {*member_features(recipe), *recipe.evaluator.inputs}
    used = {name: extractor for name, extractor in extractors.items() if name in needed}
    # What cannot change a caption is left out, so that the folder's hash stands for the model.
    features = {name: portable(settings) for name, settings in recipe.features.items()}
    bundle.Card(
        recipe=replace(recipe, name="model", features=features, validate=Checks(), gate=Gate(), published={}),
        words=tuple(corpus.vocabulary.words),
        max_words=int(corpus.sentences("train").lengths.max()),
        sizes={name: train.features[name][0].shape[1] for name in used},
        assets={
            name: item.assets.hash
            for name, item in used.items()
            if item.assets and not isinstance(item.settings, Precomputed)
        },
    ).write(folder)
