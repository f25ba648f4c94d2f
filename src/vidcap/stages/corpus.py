"""Join the captions to the features: the final splits, the vocabulary, and the captions as numbers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from safetensors.numpy import load_file, save

from vidcap.data import text
from vidcap.data.captions import SPLITS
from vidcap.errors import VidcapError, printable
from vidcap.features.table import FeatureTable
from vidcap.models.data import Clips, Split
from vidcap.models.vocabulary import Sentences, Vocabulary
from vidcap.progress import say
from vidcap.settings.sections import CATEGORY, Checks, Words
from vidcap.stages.helpers.inheritance import INHERITANCE
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CAPTIONS, CORPUS, TRAINING_DATA, Corpus
from vidcap.stages.helpers.sufficiency import shortfalls
from vidcap.storage import digest, file_hash, publishing


def run(
    layout: Layout, out: Path, features: list[str], inputs: Mapping[str, Sequence[str]], words: Words, checks: Checks
) -> None:
    """`inputs` names the features that each network reads."""
    annotated = CAPTIONS.read(layout)
    tables = {name: FeatureTable(layout.output("extract", name)) for name in features}
    failed = {clip: f"{name}: {reason}" for name, table in tables.items() for clip, reason in table.failed.items()}
    clips = {name: clip for name, clip in annotated["clips"].items() if name not in failed}
    splits = {split: [name for name, clip in clips.items() if clip["split"] == split] for split in SPLITS}
    sizes = {split: len(ids) for split, ids in splits.items()}
    if errors := shortfalls(sizes, failed, annotated["excluded"] + len(failed), checks):
        raise VidcapError("\n".join(errors))
    for clip, reason in failed.items():
        say(printable(f"Set aside {clip}: {reason}"))

    captions = {split: [clips[clip]["captions"] for clip in splits[split]] for split in ("train", "val")}
    counts = Counter(word for clip in captions["train"] for caption in clip for word in text.words(caption))
    vocabulary = Vocabulary.fit(counts, words.min_count)
    if inherited := INHERITANCE.read(layout):  # the parent's words keep their numbers
        vocabulary = Vocabulary(list(dict.fromkeys([*inherited["words"], *vocabulary.words])))
    sentences = {split: Sentences.of(_encoded(texts, vocabulary, words)) for split, texts in captions.items()}
    with publishing(out, "corpus") as draft:
        for split, encoded in sentences.items():
            if not vocabulary.words or not len(encoded):
                raise VidcapError(
                    f"No {split} caption has a word that the training captions hold {words.min_count} times "
                    "or more. Add captions, or lower the bar with --set words.min_count=1"
                )
            _sentences_file(draft, split).write_bytes(save(asdict(encoded)))
        corpus = Corpus(
            splits=splits,
            categories={split: [clips[clip]["category"] for clip in ids] for split, ids in splits.items()},
            vocabulary=list(vocabulary.words),
            max_words=int(sentences["train"].lengths.max()),
            excluded=failed,
        )
        CORPUS.write(draft, corpus)

        # Test clips are in no fingerprint, so changing them trains nothing again.
        language = digest([captions, vocabulary.words, [file_hash(_sentences_file(draft, each)) for each in captions]])
        contents = {name: digest(table.checksums(splits["train"] + splits["val"])) for name, table in tables.items()}
        contents[CATEGORY] = digest(corpus["categories"]["train"])
        parent = inherited and digest([inherited["model"], inherited["new"], splits["train"]])
        for network, names in inputs.items():
            TRAINING_DATA.write(draft, digest([language, [contents[name] for name in names], parent]), network)


def read_clips(layout: Layout, split: str, features: Sequence[str], with_category: bool) -> Clips:
    corpus = CORPUS.read(layout)
    arrays = {name: FeatureTable(layout.output("extract", name)).arrays(corpus["splits"][split]) for name in features}
    return Clips(arrays, [category if with_category else None for category in corpus["categories"][split]])


def read_captions(layout: Layout) -> dict[str, list[list[str]]]:
    """By split, each clip's captions."""
    clips = CAPTIONS.read(layout)["clips"]
    return {split: [clips[clip]["captions"] for clip in ids] for split, ids in CORPUS.read(layout)["splits"].items()}


def read_training_data(layout: Layout, inputs: Sequence[str]) -> tuple[Split, Split]:
    """The train and val splits. Validation is without categories, as the model will be served."""
    features, captions = [name for name in inputs if name != CATEGORY], read_captions(layout)

    def read(split: str, with_category: bool) -> Split:
        sentences = Sentences(**load_file(_sentences_file(layout.output("corpus"), split)))
        return Split(read_clips(layout, split, features, with_category), sentences, captions[split])

    return read("train", CATEGORY in inputs), read("val", False)


def _sentences_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.safetensors"


def _encoded(clips: list[list[str]], vocabulary: Vocabulary, settings: Words) -> Iterator[tuple[int, list[int]]]:
    for index, captions in enumerate(clips):
        for caption in captions:
            if numbers := vocabulary.encode(text.words(caption), keep_rare=settings.rare == "mask"):
                yield index, numbers[: settings.max_length]
