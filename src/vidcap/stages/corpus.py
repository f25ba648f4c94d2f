"""Join the captions to the features: the final splits, the vocabulary, and the captions as numbers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from vidcap.data.captions import SPLITS
from vidcap.data.text import words
from vidcap.errors import VidcapError
from vidcap.features.extractor import Extractor
from vidcap.features.table import FeatureTable
from vidcap.hardware import number_type
from vidcap.models.vocabulary import Sentences, Vocabulary
from vidcap.progress import say
from vidcap.recipes.schema import to_plain
from vidcap.recipes.settings import CATEGORY, Recipe, Words
from vidcap.software import code_hash
from vidcap.stages.lexicon import lexicon
from vidcap.stages.sufficiency import shortfalls
from vidcap.storage import digest, file_hash, opened, publishing, read_json, write_json


def corpus(
    recipe: Recipe, extractors: Mapping[str, Extractor], dataset: Path, features: Path, state: Path, out: Path
) -> None:
    annotated = read_json(opened(dataset, "data set") / "captions.json")
    tables = {name: FeatureTable(features / name) for name in recipe.features}
    failed = {clip: f"{name}: {reason}" for name, table in tables.items() for clip, reason in table.failed.items()}
    clips = {name: clip for name, clip in annotated["clips"].items() if name not in failed}
    splits = {split: [name for name, clip in clips.items() if clip["split"] == split] for split in SPLITS}
    sizes = {split: len(ids) for split, ids in splits.items()}
    if errors := shortfalls(sizes, failed, annotated["excluded"] + len(failed), recipe.validate):
        raise VidcapError("\n".join(errors))
    for clip, reason in failed.items():
        say(f"Set aside {clip}: {reason}")

    captions = {split: [clips[clip]["captions"] for clip in splits[split]] for split in ("train", "val")}
    counts = Counter(word for clip in captions["train"] for caption in clip for word in words(caption))
    vocabulary = Vocabulary.fit(counts, recipe.words.min_count)
    categories = {split: [clips[clip]["category"] for clip in ids] for split, ids in splits.items()}
    with publishing(out, "corpus") as draft:
        for split, texts in captions.items():
            sentences = Sentences.of(_encoded(texts, vocabulary, recipe.words))
            if not vocabulary.words or not len(sentences):
                raise VidcapError(
                    f"No {split} caption has a word that the training captions hold {recipe.words.min_count} times "
                    "or more. Add captions, or lower the bar with --set words.min_count=1"
                )
            (draft / f"{split}.safetensors").write_bytes(save(asdict(sentences)))
        stored = {"splits": splits, "categories": categories, "vocabulary": vocabulary.words, "excluded": failed}
        write_json(draft / "corpus.json", stored)

        text = [vocabulary.words, *(file_hash(draft / f"{split}.safetensors") for split in captions)]
        contents = {name: digest(table.checksums(splits["train"] + splits["val"])) for name, table in tables.items()}
        contents[CATEGORY] = digest(categories["train"])
        for name in recipe.matched:
            said = dict(zip(splits["train"], captions["train"], strict=True))
            np.save(
                file := draft / f"lexicon-{name}.npy",
                lexicon(name, extractors[name], tables[name], said, vocabulary, state),
            )
            contents[f"lexicon {name}"] = file_hash(file)
        common = [code_hash("stages.train"), recipe.seed, number_type(recipe.precision), text]
        for model, (inputs, settings) in _models(recipe).items():
            key = digest([common, model, to_plain(settings), [contents[name] for name in inputs]])
            tuned = model in recipe.generators and recipe.generators[model].self_critical
            write_json(draft / "keys" / f"{model}.json", {"key": key, "tuned": tuned})


def _models(recipe: Recipe) -> dict[str, tuple[Sequence[str], Any]]:
    generators = {}
    for name, design in recipe.generators.items():
        inputs = [*design.inputs, *(f"lexicon {feature}" for feature in design.match)]
        generators[name] = inputs, [replace(design, self_critical=False), recipe.training]
    return {**generators, "evaluator": (recipe.evaluator.inputs, recipe.evaluator)}


def _encoded(clips: list[list[str]], vocabulary: Vocabulary, settings: Words) -> Iterator[tuple[int, list[int]]]:
    for index, captions in enumerate(clips):
        for caption in captions:
            if numbers := vocabulary.encode(words(caption), keep_rare=settings.rare == "mask"):
                yield index, numbers[: settings.max_length]
