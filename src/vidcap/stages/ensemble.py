"""Put the trained networks together as one model, caption the held-out clips with it, and score the captions."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from vidcap import bundle, hardware
from vidcap.ensemble.ensemble import MEMORY, NETWORKS, Choice, Ensemble
from vidcap.ensemble.memory import Memory
from vidcap.features.extractor import Extractors
from vidcap.features.table import FeatureTable, checksum
from vidcap.memo import Memo
from vidcap.models.data import Clips
from vidcap.models.generators.base import Proposer
from vidcap.models.text_match import checked_clips, text_encoder_fits
from vidcap.models.vocabulary import Vocabulary
from vidcap.progress import reporting, say
from vidcap.recipes.recipe import Recipe
from vidcap.scoring import coco
from vidcap.scoring.meteor import Meteor
from vidcap.settings.schema import to_plain
from vidcap.settings.sections import ENSEMBLE, UNTUNED, Pool
from vidcap.software import code_hash
from vidcap.stages.codebooks import with_codebooks
from vidcap.stages.corpus import read_captions, read_clips
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.analysis import analyse
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import MANIFEST, digest, publishing

T = TypeVar("T")

_UNTUNED_AT_ONCE = 32  # clips


def run(
    layout: Layout, out: Path, recipe: Recipe, extractors: Extractors, with_category: bool, with_meteor: bool
) -> None:
    """A new video has no category, so none is given. `with_category` adds a score that compares with published ones."""
    hardware.announce(recipe.precision)
    corpus, references = outputs.CORPUS.read(layout), read_captions(layout)
    extractors, splits = with_codebooks(layout, extractors), corpus["splits"]
    tests = {split: (split, False) for split in ("val", "test") if splits[split]}
    if with_category and any(corpus["categories"]["val"]):
        tests["val_with_category"] = "val", True

    with Meteor(with_meteor) as meteor, publishing(out, "ensemble") as draft:
        card, ensemble = _new_model(layout, draft / outputs.MODEL, recipe, extractors, references["train"])
        choices, captions = {}, {}
        for test, (split, categories) in tests.items():
            clips = read_clips(layout, split, list(extractors), categories)
            pools = _counted(f"captioning {test}", len(clips), ensemble.gather(clips, every_generator=True))
            if test == "val" and recipe.pool.weigh_members:
                ensemble.weigh_members(pools, references["val"])
            picks = (ensemble.pick(clips[at : at + 1], pool) for at, pool in enumerate(pools))
            choices[test] = _counted(f"picking {test}", len(clips), picks)
            if test == "val":
                train = read_clips(layout, "train", list(card.sizes), with_category=False).features
                ensemble.calibrate(train, clips, choices[test], references["val"])
                choices[test] = [ensemble.rated(clips[at : at + 1], each) for at, each in enumerate(choices[test])]
            captions[test] = _by_system(recipe, choices[test]) | _untuned(layout, recipe, extractors, clips)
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
        evaluation, analysis = analyse(layout, references, choices, captions, recipe.decoder)
        known = splits["train"] + splits["val"]
        for name in (name for name, feature in recipe.features.items() if not feature.NEEDS_VIDEO):
            checksums = FeatureTable(layout.output("extract", name)).checksums(known)
            evaluation["arrays"][name] = dict(zip(known, checksums, strict=True))
        logs = {name: outputs.training_log(layout, name) for name in recipe.generators}
        analysis["perplexities"] = {name: log["results"].get("perplexity") for name, log in logs.items()}
        analysis["weights"] = ensemble.weights
        outputs.EVALUATION.write(draft, evaluation)
        outputs.ANALYSIS.write(draft, analysis)


def captions_of_test(layout: Layout, recipe: Recipe, extractors: Extractors) -> list[str]:
    """What `run` would pick for the test clips, without the work that only its report needs."""
    references = read_captions(layout)
    _, ensemble = _new_model(layout, layout.output("ensemble", outputs.MODEL), recipe, extractors, references["train"])
    val, test = (read_clips(layout, split, list(extractors), with_category=False) for split in ("val", "test"))
    if recipe.pool.weigh_members:
        ensemble.weigh_members(_counted("weighing the members", len(val), ensemble.gather(val)), references["val"])
    return [choice.caption for choice in _counted("captioning", len(test), ensemble.choose(test))]


def _new_model(
    layout: Layout, folder: Path, recipe: Recipe, extractors: Extractors, captions: list[list[str]]
) -> tuple[bundle.Card, Ensemble]:
    with publishing(folder, bundle.KIND) as draft:
        _assemble(layout, draft, recipe, extractors, captions)
    card = bundle.Card.read(folder)
    return card, Ensemble(folder, card.recipe, Vocabulary(card.words), card.max_words, extractors)


def _counted(label: str, count: int, clips: Iterable[T]) -> list[T]:
    results = []
    with reporting(label, count, "clip") as progress:
        for result in clips:
            results.append(result)
            progress.update()
    return results


def _untuned(layout: Layout, recipe: Recipe, extractors: Extractors, clips: Clips) -> dict[str, list[str]]:
    """The captions of generators before their training. No training changes them, so they are remembered."""
    memo, systems = Memo(layout.state / "untuned.jsonl"), {}
    for name, design in recipe.generators.items():
        if proposer := design.untuned(extractors):
            sources = [extractors[each].key for each in design.inputs]
            identity = digest([code_hash(type(design).__module__), to_plain(design), sources])
            arrays = zip(*clips.features.values(), strict=True)
            keys = [digest([identity, *map(checksum, each)]) for each in arrays]
            each = _remembered(memo, keys, proposer, clips)
            systems[f"{name} {UNTUNED}"] = _counted(f"{name}, {UNTUNED}", len(clips), each)
    return systems


def _remembered(memo: Memo, keys: list[str], proposer: Proposer, clips: Clips) -> Iterator[str]:
    for start in range(0, len(keys), _UNTUNED_AT_ONCE):
        part = slice(start, start + _UNTUNED_AT_ONCE)
        if any(memo.get(key) is None for key in keys[part]):
            for key, proposal in zip(keys[part], proposer.propose(clips[part], Pool(), 0), strict=True):
                memo.put(key, proposal.best)
        yield from map(memo.get, keys[part])


def _by_system(recipe: Recipe, choices: list[Choice]) -> dict[str, list[str]]:
    generators = {name: [choice.by_generator[name] for choice in choices] for name in recipe.generators}
    return {ENSEMBLE: [choice.caption for choice in choices], **generators}


def _assemble(layout: Layout, folder: Path, recipe: Recipe, extractors: Extractors, captions: list[list[str]]) -> None:
    for name in recipe.networks:
        records = shutil.ignore_patterns(MANIFEST, outputs.TRAINING_LOG.name)
        shutil.copytree(layout.network(name), folder / NETWORKS / name, ignore=records)
    train, corpus = read_clips(layout, "train", list(extractors), with_category=False), outputs.CORPUS.read(layout)
    asked = recipe.pool.match if recipe.pool.pick == "consensus" else ()
    matched = {name: train.features[name] for name in asked if _can_match(name, extractors, train, captions)}
    recipe = replace(recipe, pool=replace(recipe.pool, match=tuple(matched)))
    used = [name for name in extractors if name in (*recipe.member_features, *recipe.evaluator.inputs, *matched)]
    if recipe.pool.pick == "consensus" or recipe.pool.neighbours:
        searched = {name: train.features[name] for name in recipe.member_features if recipe.pool.neighbours}
        Memory.fit(captions, searched, matched).save(folder / MEMORY)
    assets = {name: extractors[name].assets for name in used if recipe.features[name].NEEDS_VIDEO}
    bundle.Card(
        recipe=replace(recipe, features={name: feature.portable() for name, feature in recipe.features.items()}),
        words=tuple(corpus["vocabulary"]),
        max_words=corpus["max_words"],
        sizes={name: train.features[name][0].shape[1] for name in used},
        assets={name: found.hash for name, found in assets.items() if found},
    ).write(folder)


def _can_match(name: str, extractors: Extractors, train: Clips, captions: list[list[str]]) -> bool:
    """A model holds no backbone for a precomputed feature, and so no text encoder."""
    extractor, sample = extractors[name], checked_clips(len(train))
    embed = extractor.settings.NEEDS_VIDEO and extractor.settings.text_embedder(extractor)
    if not (fits := bool(embed and text_encoder_fits(embed, train.features[name][sample], captions[sample]))):
        say(f"'{name}' has no text encoder that suits these clips and captions, so the picker goes without it.")
    return fits
