"""The members' weights, and the judge's veto."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

from vidcap.bundle import Card
from vidcap.ensemble.ensemble import Ensemble
from vidcap.ensemble.picker import text_match
from vidcap.ensemble.pool import Candidates
from vidcap.ensemble.weighing import choose_weights
from vidcap.models.data import Clips
from vidcap.models.generators import Lstm
from vidcap.models.generators.base import Proposal
from vidcap.models.inputs import directions
from vidcap.models.vocabulary import Vocabulary

CLIP = Clips({"who": [np.eye(8, dtype="f")[:1]], "what": [np.eye(6, dtype="f")[:1]]}, [None])
GARBLED, SOUND = "a dog is outside runs", "A dog runs outside."


class Fixed:
    categories = ()

    def __init__(self, votes):
        self.votes = Counter(votes)

    def propose(self, clips, pool, seed):
        return [Proposal(next(iter(self.votes)), self.votes)] * len(clips)


class Reader(Fixed):
    def log_likelihoods(self, clip, captions):
        return np.array([-2.5 if " is " in caption else -1.0 for caption in captions])


@pytest.fixture
def ensemble_of(monkeypatch, tmp_path):
    """A stored model's evaluator and memory, with other members."""
    folder = shutil.copytree(ROOT / "tests/stored/format2/model", tmp_path / "model")
    card = Card.read(folder)
    recipe = replace(card.recipe, pool=replace(card.recipe.pool, neighbours=0, evaluator_weight=0))

    def build(**members):
        monkeypatch.setattr(Lstm, "load", lambda design, files, *_: members[files.name])
        return Ensemble(folder, recipe, Vocabulary(card.words), card.max_words, {})

    return build


def test_a_garbled_caption_cannot_win_however_many_votes_it_has(ensemble_of):
    crowd = Fixed({GARBLED: 500, **{f"{GARBLED} {number}": 50 for number in range(30)}, "a dog runs outside": 1})
    (unjudged,) = ensemble_of(subject=crowd, both=Fixed({SOUND: 1})).choose(CLIP)
    (judged,) = ensemble_of(subject=crowd, both=Reader({SOUND: 1})).choose(CLIP)
    assert (unjudged.caption, judged.caption) == (GARBLED, SOUND)
    assert sorted(judged.candidates[0].sources) == ["both", "subject"] and len(judged.candidates) == 32


def test_weights_follow_validation_and_are_stored_with_the_model(ensemble_of):
    members = {"subject": Fixed({"the café sleeps": 900}), "both": Fixed({SOUND: 2, "a fox": 1})}
    ensemble = ensemble_of(**members)
    pools = [next(ensemble.gather(CLIP)) for _ in range(30)]
    assert ensemble.pick(CLIP, pools[0]).caption == "the café sleeps"
    ensemble.weigh_members(pools, [[SOUND if number % 2 else f"word{number}"] for number in range(30)])
    assert next(ensemble_of(**members).choose(CLIP)).caption == SOUND


def test_a_members_votes_add_up_to_its_weight():
    pool = Candidates()
    for text, votes, source in (("x", 90, "many"), ("y", 10, "many"), ("y", 2, "few")):
        pool.add((text,), text, votes, source)
    assert pool.votes({}) == [90, 12] and pool.votes({"many": 0.5, "few": 0.5}) == pytest.approx([0.45, 0.55])


def test_noise_on_30_clips_seldom_moves_the_weights_and_a_real_gain_does():
    random = np.random.default_rng(0)

    def moved(gain):
        def ciders(weights):  # skewed as CIDEr is, and a third of the picks change
            changed = (random.random(30) < 0.3) & (len(set(weights.values())) > 1)
            return np.where(changed, random.exponential(0.4, 30), usual) + gain * (weights["a"] > 1)

        usual = random.exponential(0.4, 30)
        weights = choose_weights(dict.fromkeys("abc", 1), ciders)
        return weights["a"] > 1 / 3 if gain else len(set(weights.values())) > 1

    assert np.mean([moved(0) for _ in range(200)]) < 0.2
    assert np.mean([moved(0.25) for _ in range(200)]) > 0.9


def test_a_sentence_that_fits_every_clip_gains_nothing_from_the_text_encoder():
    vectors = {"a video": [1, 0, 0], "a dog": [0, 1, 0]}
    frames = [np.float32([[3, 1, 0]]), np.float32([[3, 0, 1]])]
    candidates, centre = [("a", "video"), ("a", "dog")], directions(frames).mean(dim=0)
    general, particular = text_match(
        lambda texts: np.float32([vectors[text] for text in texts]), frames, centre, candidates, np.zeros(2, int)
    )
    assert general == pytest.approx(0, abs=1e-6) and particular > 0.1
