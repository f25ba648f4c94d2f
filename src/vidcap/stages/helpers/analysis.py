"""What the gate and the report need to know about a model's captions of the held-out clips."""

from collections import Counter, defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from vidcap.data.strips import frame_strip
from vidcap.data.text import tokenize, words
from vidcap.data.workers import results
from vidcap.ensemble.confidence import is_good
from vidcap.ensemble.ensemble import Choice
from vidcap.ensemble.fluency import dangles, repeats, words_by_sentence
from vidcap.scoring.per_clip import References
from vidcap.scoring.significance import bootstrap, independent_groups
from vidcap.settings.sections import ENSEMBLE
from vidcap.stages.helpers.inheritance import INHERITANCE, label_of
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import COPIES, CORPUS, HASHES, SPANS, video_clips

_EXAMPLES = 4  # of the best clips, and of the worst
_BASELINE_CLIPS, _BASELINE_SENTENCES = 500, 50
_CONFIDENCE_GROUPS = 5


def analyse(
    layout: Layout,
    references: dict[str, list[list[str]]],
    picks: dict[str, list[Choice]],
    captions: dict[str, dict[str, list[str]]],
    decoder: str,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The evaluation, from which any two models can be compared later, and the analysis."""
    corpus, hashes, spans, copies = CORPUS.read(layout), HASHES.read(layout), SPANS.read(layout), COPIES.read(layout)
    videos, choices = video_clips(layout), picks["val"]

    def identities(split: str) -> list[dict[str, str]]:
        pairs = zip(corpus["splits"][split], references[split], strict=True)
        return [{"hash": hashes[clip], "label": label_of(clip, texts)} for clip, texts in pairs]

    clips: list[dict[str, Any]] = [
        {"id": clip, **identity, "category": category, "references": texts, "caption": choice.caption}
        for clip, identity, category, texts, choice in zip(
            corpus["splits"]["val"],
            identities("val"),
            corpus["categories"]["val"],
            references["val"],
            choices,
            strict=True,
        )
    ]
    for clip in clips:  # an earlier model may have been trained on them
        clip["copies"] = copies.get(clip["id"], [])
        if clip["id"] in spans:
            clip["span"] = spans[clip["id"]]
    trained = {name for identity in identities("train") for name in identity.values()}
    trained |= {spans[clip]["video"] for clip in corpus["splits"]["train"] if clip in spans}
    if inherited := INHERITANCE.read(layout):
        trained.update(inherited["trained"])
    evaluation = {
        "val": clips,
        "trained": sorted(trained),
        "baseline": fixed_sentence(references["train"]),
        "arrays": {},
    }

    truths = {split: References.of_captions(references[split]) for split in references if split in captions}
    groups = {split: independent_groups([spans.get(clip) for clip in corpus["splits"][split]]) for split in truths}
    truth = truths["val"]
    ciders = truth.score_captions(captions["val"][ENSEMBLE]).cider
    ranked = np.argsort(-ciders, kind="stable").tolist()
    shown = min(_EXAMPLES, len(ranked) // 2)
    examples = [clips[at] | {"CIDEr": ciders[at]} for at in ranked[:shown] + ranked[::-1][:shown]]
    strips = results(frame_strip, [replace(videos[clip["id"]], decoder=decoder) for clip in examples if videos])
    for example, strip in zip(examples, strips, strict=False):
        example["frames"] = strip if isinstance(strip, str) else None
    texts = [words_by_sentence(choice.caption) for choice in choices]
    analysis = {
        "intervals": {split: _intervals(each, captions[split], groups[split]) for split, each in truths.items()},
        "oracle": _oracle(truth, choices),
        "baseline": {
            "caption": evaluation["baseline"],
            "CIDEr": truth.score_captions([str(evaluation["baseline"])] * len(clips)).cider.mean(),
        },
        "picked": dict(Counter(source for choice in choices for source in choice.candidates[0].sources)),
        "dangling": np.mean([any(map(dangles, caption)) for caption in texts]),
        "repeating": np.mean([any(map(repeats, caption)) for caption in texts]),
        "confidence": {
            split: _by_confidence(picks[split], each.score_captions(captions[split][ENSEMBLE]).cider, ciders)
            for split, each in truths.items()
            if len(picks[split]) >= 2 * _CONFIDENCE_GROUPS
        },
        "categories": _by_category(corpus["categories"]["val"], ciders),
        "best": examples[:shown],
        "worst": examples[shown:],
        "candidates": [
            {"id": clip["id"], "CIDEr": cider, **asdict(choice)}
            for clip, cider, choice in zip(clips, ciders, choices, strict=True)
        ],
    }
    return evaluation, analysis


def fixed_sentence(train: list[list[str]]) -> str:
    """The one sentence that scores best on the training clips: what a model that sees nothing could say."""
    sample = train[:: -(-len(train) // _BASELINE_CLIPS)]
    written = {tuple(words(caption)): caption for clip in reversed(sample) for caption in clip}
    common = Counter(tuple(words(caption)) for clip in sample for caption in clip).most_common(_BASELINE_SENTENCES)
    truth, everywhere = References.of_captions(sample), np.arange(len(sample))
    return written[max(common, key=lambda pair: truth.cider([pair[0]] * len(sample), everywhere).mean())[0]]


def _intervals(truth: References, systems: dict[str, list[str]], groups: np.ndarray) -> dict[str, Any]:
    scores = {system: truth.score_captions(captions) for system, captions in systems.items()}
    best = max((system for system in systems if system != ENSEMBLE), key=lambda system: scores[system].cider.mean())
    return {
        "systems": {
            system: {metric: [each.low, each.high] for metric, each in bootstrap(clips, groups=groups).items()}
            for system, clips in scores.items()
        },
        "lead": {"over": best, **asdict(bootstrap(scores[ENSEMBLE], scores[best], groups=groups)["CIDEr"])},
    }


def _oracle(truth: References, choices: list[Choice]) -> dict[str, float]:
    """The scores of a picker that could see the references."""
    best = []
    owners = np.repeat(np.arange(len(choices)), [len(choice.candidates) for choice in choices])
    ciders = truth.cider([tokenize(each.caption) for choice in choices for each in choice.candidates], owners)
    for index, choice in enumerate(choices):
        best.append(choice.candidates[ciders[owners == index].argmax()].caption)
    return {metric: float(value) for metric, value in truth.score_captions(best).totals().items()}


def _by_confidence(choices: list[Choice], ciders: np.ndarray, validation: np.ndarray) -> dict[str, Any]:
    """How well the confidence ranks the captions, and how often those of each level are good."""
    confidences, good = np.array([choice.confidence for choice in choices]), is_good(ciders, validation)
    order = np.argsort(-confidences, kind="stable")
    return {
        "halves": [ciders[half].mean() for half in np.array_split(order, 2)],
        "groups": [
            {"confidence": confidences[group].mean(), "good": good[group].mean(), "CIDEr": ciders[group].mean()}
            for group in np.array_split(order, _CONFIDENCE_GROUPS)
        ],
    }


def _by_category(categories: list[str | None], ciders: np.ndarray) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for category, cider in zip(categories, ciders, strict=True):
        if category:
            groups[category].append(cider)
    rows = [{"category": name, "clips": len(each), "CIDEr": np.mean(each)} for name, each in groups.items()]
    return sorted(rows, key=lambda row: -row["CIDEr"])
