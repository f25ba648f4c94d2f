"""A confidence is a calibrated chance, and is low where there is nothing, or nothing familiar, to see."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from archives import STORED, film, scenes
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from vidcap import Captioner
from vidcap.data.blank import is_blank
from vidcap.data.video import Clip
from vidcap.ensemble.alone import Alone
from vidcap.ensemble.confidence import Confidence, is_good
from vidcap.features.table import FeatureTable
from vidcap.models.data import Clips
from vidcap.models.generators.base import Proposal
from vidcap.storage import FORMAT, read_json

AXES = np.random.default_rng(0).normal(size=(4, 64))


def world(count, seed):
    """Clips near a subspace, and CIDEr that follows the evidence."""
    random = np.random.default_rng(seed)
    points = (random.normal(size=(count, 4)) / 4 + 1) @ AXES + random.normal(0, 0.3, (count, 64))
    evidence = random.normal(2, 0.5, count)
    ciders = expit(4 * (evidence - 2) + random.logistic(size=count))
    return {"f": list(np.float32(points[:, None]))}, evidence, ciders


def rated(confidence, features, evidence):
    return np.array([confidence.of({"f": [rows]}, each) for rows, each in zip(features["f"], evidence, strict=True)])


def test_it_is_the_chance_of_a_good_caption_on_new_clips(tmp_path):
    val, (features, evidence, ciders) = world(500, 1), world(2000, 2)
    Confidence.fit(world(200, 0)[0], *val).save(tmp_path / "stored")
    confidences = rated(Confidence.load(tmp_path / "stored"), features, evidence)
    upper = np.array_split(np.argsort(confidences), 5)[1:]  # the lowest fifth also has the unfamiliar clips
    assert all(abs(confidences[each].mean() - is_good(ciders, val[2])[each].mean()) < 0.07 for each in upper)


@given(st.integers(1, 12), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_with_few_clips_or_equal_scores_it_stays_a_chance_that_rises_with_the_evidence(train, val, tied, seed):
    features, evidence, ciders = world(val, seed)
    confidence = Confidence.fit(world(train, 100)[0], features, evidence, ciders * (not tied))
    rising = rated(confidence, {"f": features["f"][:1] * 3}, [-4, 2, 5])
    assert 0 <= rising[0] <= rising[1] <= rising[2] <= 1


def test_the_strongest_evidence_counts_for_little_on_an_unfamiliar_clip():
    confidence = Confidence.fit(world(200, 0)[0], *world(100, 1))
    strange = {"f": list(np.random.default_rng(3).normal(size=(20, 1, 64)).astype("f"))}
    assert rated(confidence, strange, [4] * 20).max() < 0.01
    assert np.median(rated(confidence, world(20, 3)[0], [4] * 20)) > 0.9


@pytest.fixture
def odd(tmp_path):
    random, dark = np.random.default_rng(0), np.zeros((96, 128, 3), np.uint8)
    title = dark.copy()
    title[44:50, 40:90] = 255
    frames = {
        "black": [dark] * 8,
        "green": [dark + np.uint8([0, 180, 0])] * 8,
        "noise": random.integers(0, 256, (8, 96, 128, 3), np.uint8),
        "title": [title] * 8,
        "night": [frame // 10 for frame in scenes([8])],
        "fade-in": [dark[:48, :64]] * 6 + list(scenes([2])),
    }
    return {name: film(tmp_path / f"{name}.mp4", each) for name, each in frames.items()}


def test_one_colour_and_noise_are_blank_but_a_title_or_a_dark_scene_is_not(odd):
    assert [name for name, path in odd.items() if is_blank(Clip(path))] == ["black", "green", "noise"]


def test_a_trained_model_trusts_its_own_kind_of_clip_and_its_report_says_how_well(captioner, tiny_run, odd):
    held_out = sorted((tiny_run.workspace / "demo/videos").glob("*_test_*"))[::3]
    usual = [choice.confidence for choice in captioner.explain(held_out)]
    strange = {name: choice.confidence for name, choice in zip(odd, captioner.explain(list(odd.values())), strict=True)}
    assert strange["black"] == strange["noise"] == 0 and max(strange.values()) < 0.05 < 0.3 < np.median(usual)
    report = (tiny_run.workspace / "outputs/promote/report.html").read_text()
    assert "Confidence on test" in report and "The more confident half has a CIDEr of" in report


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_stored_model_gives_one_and_a_calibrated_one_keeps_its_values(number):
    folder = STORED / f"format{number}"
    clips = list(read_json(folder / "captions.json"))
    features = {name: FeatureTable(folder / name).arrays(clips) for name in ("who", "what")}
    found = [choice.confidence for choice in Captioner.load(folder / "model").explain(features=features)]
    assert all(0 <= each <= 1 for each in found) and len(set(found)) > 3
    if number >= 4:
        assert found == pytest.approx(list(read_json(folder / "confidences.json").values()), abs=0.002)


def test_an_untuned_generator_gives_its_captions_likelihood_if_it_can_tell():
    proposals = [Proposal("A dog.", Counter(["A dog."]), likelihood) for likelihood in (None, 0.4001)]
    alone = Alone("one", SimpleNamespace(propose=lambda clips, pool, seed: proposals))
    assert [choice.confidence for choice in alone.choose(Clips({}, [None] * 2))] == [None, 0.4]
