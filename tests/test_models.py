from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence

from vidcap.ensemble.fluency import is_fluent
from vidcap.ensemble.picker import consensus
from vidcap.models.data import Clips
from vidcap.models.evaluator import Evaluator
from vidcap.models.evaluator.network import EvaluatorNetwork
from vidcap.models.generators import Lstm
from vidcap.models.generators.lstm import search
from vidcap.models.generators.lstm.network import Layer, LstmNetwork
from vidcap.models.generators.lstm.search import beam_search, sample, shared_draws
from vidcap.models.generators.lstm.word_match import WordMatch
from vidcap.models.inputs import resampled
from vidcap.models.text_match import text_encoder_fits
from vidcap.models.vocabulary import END, RARE
from vidcap.scoring.cider import Idf
from vidcap.scoring.ngrams import Ngrams
from vidcap.settings.sections import Training

DESIGNS = [
    Lstm(init=("a",), persist=("b", "category"), depth=3, width=8),
    Lstm(persist=("a",), width=8),
    Lstm(init=("b",), match=("a",), depth=2, width=8),
]


def random_clips(count, seed=0):
    random = np.random.default_rng(seed)
    features = {name: list(random.normal(size=(count, 3, size)).astype("f")) for name, size in (("a", 4), ("b", 5))}
    return Clips(features, (["x", "y", None] * count)[:count])


def generator_for(design, clips, words=5, seed=0):
    torch.manual_seed(seed)
    model = LstmNetwork(design, Training(), clips.shapes(design.inputs, 3), ["x", "y"], words).eval()
    for matcher in model.matchers:
        matcher.vectors.normal_()
    model.output.weight.data *= 6  # so that the sentences' probabilities are far apart
    return model


def context_of(model, clips):
    return model.context(model.inputs.tensors(clips))


@torch.no_grad()
def log_probabilities(model, clip, sentences):
    """By the training path, which shares no loop with the search."""
    repeated = Clips(
        {name: arrays * len(sentences) for name, arrays in clip.features.items()}, clip.categories * len(sentences)
    )
    width = max(map(len, sentences)) + 1
    padded = np.array([[*words, *[END] * (width - len(words))] for words in sentences])
    logits, answers, owners = model(context_of(model, repeated), padded)
    losses = torch.nn.functional.cross_entropy(logits, answers, reduction="none")
    return torch.zeros(len(sentences)).index_add(0, owners, -losses)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_equals_exhaustive_search(design, seed):
    clips = random_clips(3, seed)
    model = generator_for(design, clips, seed=seed)
    everything = [words for length in (1, 2, 3, 4) for words in product((2, 3, 4), repeat=length)]
    found, totals = beam_search(model, context_of(model, clips), 3, len(everything) + 5, max_words=4)
    for clip in range(3):
        expected, order = log_probabilities(model, clips[clip : clip + 1], everything).sort(descending=True)
        assert totals[clip, : len(everything)] == pytest.approx(expected, abs=1e-4)
        assert totals[clip, len(everything) :].isinf().all()
        assert [tuple(filter(None, words)) for words in found[clip, :5].tolist()] == [everything[n] for n in order[:5]]


@pytest.mark.parametrize("design", DESIGNS)
def test_a_clip_gets_the_same_sentences_alone_and_in_a_batch(design):
    clips = random_clips(6)
    model = generator_for(design, clips, words=12)

    def found(part):
        context = context_of(model, part)
        beams = beam_search(model, context, len(part), 3, 6)[0].tolist()
        drawn = sample(model, context, len(part), 4, 6, shared_draws(4, 0)).tolist()
        return [[list(filter(None, words)) for words in beam + each] for beam, each in zip(beams, drawn, strict=True)]

    together = found(clips)
    assert together == [found(clips[number : number + 1])[0] for number in range(6)]
    assert all(0 < len(words) <= 6 and RARE not in words for clip in together for words in clip)


@pytest.mark.parametrize("design", DESIGNS)
def test_finished_samples_may_be_dropped_late_as_on_a_gpu(design, monkeypatch):
    model = generator_for(design, clips := random_clips(6))

    def drawn():
        words = sample(model, context_of(model, clips), 6, 8, 9, shared_draws(8, 0))
        return torch.nn.functional.pad(words, (0, 10 - words.shape[2]))

    at_once = drawn()
    monkeypatch.setitem(search._WORDS_BETWEEN_WAITS, "cpu", 4)
    assert drawn().equal(at_once) and len((at_once != END).sum(dim=2).unique()) > 3


def test_samples_follow_the_models_distribution():
    clips = random_clips(1)
    model = generator_for(DESIGNS[0], clips)
    context = context_of(model, clips)
    logits, _ = model.step(torch.tensor([END]), model.start(context, 1), context)
    drawn = sample(model, context, 1, 4000, 1, shared_draws(4000, 0))[0, :, 0]
    assert drawn.bincount(minlength=5)[2:] / 4000 == pytest.approx(logits[0, 2:].softmax(0).detach(), abs=0.025)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
@torch.no_grad()
def test_a_layer_equals_torchs_lstm(lengths):
    torch.manual_seed(0)
    reference, layer = torch.nn.LSTM(3, 4, bias=False), Layer(4)
    packed = pack_sequence([torch.randn(length, 3) for length in sorted(lengths, reverse=True)])
    our_order = torch.arange(16).roll(4)  # torch has the output gate last
    layer.recurrent.copy_(reference.weight_hh_l0[our_order])
    gates = packed.data @ reference.weight_ih_l0[our_order].T
    torch.testing.assert_close(layer(gates, packed.batch_sizes.tolist()), reference(packed)[0].data)


def test_layers_after_the_first_are_residual():
    clips = random_clips(1)
    deep = generator_for(DESIGNS[0], clips)
    shallow = generator_for(Lstm(init=("a",), persist=("b", "category"), width=8), clips, seed=1)
    shallow.load_state_dict(deep.state_dict(), strict=False)
    before = log_probabilities(deep, clips, [(2, 3, 4)])
    for parameter in deep.layers[1:].parameters():
        parameter.data.zero_()
    assert log_probabilities(deep, clips, [(2, 3, 4)]) == log_probabilities(shallow, clips, [(2, 3, 4)]) != before


def test_the_evaluator_ignores_padding_and_takes_no_true_caption_as_a_negative():
    clips = random_clips(3)
    model = EvaluatorNetwork(Evaluator(inputs=("a",)), clips.shapes(["a"], 1), [], 9).eval()
    words = torch.tensor([[2, 0, 0], [3, 4, 5], [6, 7, 0]])
    torch.testing.assert_close(model.sentences(words)[0], model.sentences(words[:1, :1])[0])
    tensors = model.inputs.tensors(clips)
    assert model.losses(tensors, words, torch.tensor([7, 7, 7])).abs().max() == 0
    assert model.losses(tensors, words, torch.tensor([1, 2, 3])).min() > 0


@given(st.integers(1, 30), st.integers(1, 9))
def test_resampling_keeps_the_mean(have, want):
    rows = np.random.default_rng(have).normal(size=(have, 3)).astype("f")
    assert resampled([rows], want)[0].mean(axis=0) == pytest.approx(rows.mean(axis=0), abs=1e-5)


def test_consensus_picks_what_the_weighted_pool_agrees_on():
    pool = [tuple(text.split()) for text in ("a dog runs", "a dog runs fast", "the dog runs", "a cat sleeps")]
    idf, owners = Idf.fit(Ngrams.of([["x"], ["y"], ["z"]]), np.arange(3)), np.zeros(4, int)
    assert consensus(pool, owners, np.zeros(4), idf).argmax() in (0, 1)
    assert consensus(pool, owners, np.array([0, 0, 0, 3.0]), idf).argmax() == 3


def test_a_text_encoder_of_another_space_is_noticed():
    random = np.random.default_rng(0)
    frames, captions = list(random.normal(size=(60, 1, 16)).astype("f")), [[str(n)] for n in range(60)]
    assert text_encoder_fits(lambda texts: np.concatenate([frames[int(n)] for n in texts]), frames, captions)
    assert not text_encoder_fits(lambda texts: random.normal(size=(60, 16)).astype("f"), frames, captions)
    assert not text_encoder_fits(lambda texts: random.normal(size=(60, 8)).astype("f"), frames, captions)


def test_word_matches_are_standard_scores_over_the_training_clips():
    torch.manual_seed(0)
    matcher, rows = WordMatch(6, 4), torch.randn(50, 3, 6) + 2
    matcher.fit(torch.cat([torch.zeros(1, 6), torch.randn(3, 6)]), rows)
    spread, mean = torch.std_mean(matcher(rows), dim=0, correction=0)
    assert (spread.tolist(), mean.tolist()) == (pytest.approx([0, 1, 1, 1], abs=1e-4), pytest.approx([0] * 4, abs=1e-4))


def test_fluency():
    assert all(map(is_fluent, ["a man in a hat sits in a car", "A man sits. Then a man runs.", "妈妈在做饭。"]))
    for text in ("a man is cutting a", "a man and a man", "a dog dog runs"):
        assert not is_fluent(text)
