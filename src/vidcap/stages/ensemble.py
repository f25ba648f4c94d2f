"""Put the trained networks together as one model, caption the held-out clips with it, and score the captions."""

import shutil
from dataclasses import replace
from pathlib import Path

from vidcap import bundle
from vidcap.captioner import Captioner
from vidcap.ensemble.ensemble import MEMORY, NETWORKS, Choice
from vidcap.ensemble.memory import Memory
from vidcap.features.extractor import Extractors
from vidcap.features.table import FeatureTable
from vidcap.progress import reporting
from vidcap.recipes.recipe import Recipe
from vidcap.scoring import coco
from vidcap.scoring.meteor import Meteor
from vidcap.settings.sections import ENSEMBLE
from vidcap.stages.codebooks import with_codebooks
from vidcap.stages.corpus import read_captions, read_clips
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.analysis import analyse
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import MANIFEST, publishing


def run(
    layout: Layout, out: Path, recipe: Recipe, extractors: Extractors, with_category: bool, with_meteor: bool
) -> None:
    """A new video has no category, so none is given. `with_category` adds a score that compares with published ones."""
    corpus, references = outputs.CORPUS.read(layout), read_captions(layout)
    extractors, splits = with_codebooks(layout, extractors), corpus["splits"]
    tests = {split: (split, False) for split in ("val", "test") if splits[split]}
    if with_category and any(corpus["categories"]["val"]):
        tests["val_with_category"] = "val", True

    with Meteor(with_meteor) as meteor, publishing(out, "ensemble") as draft:
        with publishing(draft / outputs.MODEL, bundle.KIND) as model:
            _assemble(layout, model, recipe, extractors, references["train"])
        ensemble = Captioner(draft / outputs.MODEL, extractors).ensemble
        choices: dict[str, list[Choice]] = {test: [] for test in tests}
        for test, (split, categories) in tests.items():
            clips = read_clips(layout, split, list(extractors), categories)
            with reporting(f"captioning {test}", len(clips), "clip") as progress:
                for choice in ensemble.choose(clips, every_generator=True):
                    choices[test].append(choice)
                    progress.update()
        captions = {test: _by_system(recipe, each) for test, each in choices.items()}
        scores: outputs.Scores = {"val": {}, "test": {}}
        with reporting("scoring", sum(map(len, captions.values())), "system") as progress:
            for test, systems in captions.items():
                results = coco.score(systems.values(), references[tests[test][0]], meteor)
                for system, result in zip(systems, results, strict=True):
                    scores.setdefault(test, {})[system] = result
                    progress.update()

        outputs.SCORES.write(draft, scores)
        for split in ("val", "test"):
            picked = captions.get(split, {}).get(ENSEMBLE, [])
            outputs.PREDICTIONS.write(draft, dict(zip(splits[split], picked, strict=True)), split)
        evaluation, analysis = analyse(layout, references, choices["val"], captions, recipe.decoder)
        known = splits["train"] + splits["val"]
        for name in (name for name, feature in recipe.features.items() if not feature.NEEDS_VIDEO):
            checksums = FeatureTable(layout.output("extract", name)).checksums(known)
            evaluation["arrays"][name] = dict(zip(known, checksums, strict=True))
        logs = {name: outputs.training_log(layout, name) for name in recipe.generators}
        analysis["perplexities"] = {name: log["results"].get("perplexity") for name, log in logs.items()}
        outputs.EVALUATION.write(draft, evaluation)
        outputs.ANALYSIS.write(draft, analysis)


def _by_system(recipe: Recipe, choices: list[Choice]) -> dict[str, list[str]]:
    generators = {name: [choice.by_generator[name] for choice in choices] for name in recipe.generators}
    return {ENSEMBLE: [choice.caption for choice in choices], **generators}


def _assemble(layout: Layout, folder: Path, recipe: Recipe, extractors: Extractors, captions: list[list[str]]) -> None:
    for name in recipe.networks:
        records = shutil.ignore_patterns(MANIFEST, outputs.TRAINING_LOG.name)
        shutil.copytree(layout.network(name), folder / NETWORKS / name, ignore=records)
    used = [name for name in extractors if name in (*recipe.member_features, *recipe.evaluator.inputs)]
    train, corpus = read_clips(layout, "train", used, with_category=False), outputs.CORPUS.read(layout)
    if recipe.pool.pick == "consensus" or recipe.pool.neighbours:
        searched = {name: train.features[name] for name in recipe.member_features if recipe.pool.neighbours}
        Memory.fit(captions, searched).save(folder / MEMORY)
    assets = {name: extractors[name].assets for name in used if recipe.features[name].NEEDS_VIDEO}
    bundle.Card(
        recipe=replace(recipe, features={name: feature.portable() for name, feature in recipe.features.items()}),
        words=tuple(corpus["vocabulary"]),
        max_words=corpus["max_words"],
        sizes={name: train.features[name][0].shape[1] for name in used},
        assets={name: found.hash for name, found in assets.items() if found},
    ).write(folder)
