"""The pretrained generator, against its own library, on tiny random models and on SmolVLM2's real weights."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny_models
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from support import invoke_json

from vidcap import hardware, replicas
from vidcap.data.demo import render
from vidcap.data.text import sentences
from vidcap.data.video import Clip, Fit, sample_frames
from vidcap.errors import VidcapError
from vidcap.features.backbones import attention
from vidcap.features.backbones.vision_language import load_vision_language
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Tokens
from vidcap.models.data import Clips, Split, Start, TrainingJob
from vidcap.models.generators import Pretrained
from vidcap.models.generators.pretrained import ADAPTER, adapter, fitting, search
from vidcap.models.generators.pretrained.forest import Forest
from vidcap.models.generators.pretrained.network import LanguageModel, source_of
from vidcap.models.generators.pretrained.search import Found, Search
from vidcap.models.generators.pretrained.stepping import Stepper
from vidcap.models.generators.pretrained.support import probe
from vidcap.recipes.loading import load_recipe
from vidcap.settings.sections import Pool, Training
from vidcap.storage import file_hash

DESIGN = Pretrained(tokens=("vision",), prompt="What?", frames_together=2, rate=0.01, rank=16, samples=4)
CAPTIONS = ["iPhone (AT&T, U.S.)", "一只猫。", "Two lines. Then <end> <image>!"]


@pytest.fixture(scope="module")
def extractors_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def build(family):
        if not (weights := folder / family).exists():
            tiny_models.save(getattr(tiny_models, family), weights)
        feature = Tokens(backbone=f"tiny/{family}", weights=str(weights), side=tiny_models.SIDE, frames=2)
        return {"vision": Extractor(feature, feature.find_assets(folder, "float32"), precision="float32")}

    return build


def pictures(extractors, seed):
    """Two random frames, and their visual tokens."""
    frames = np.random.default_rng(seed).integers(0, 256, (2, tiny_models.SIDE, tiny_models.SIDE, 3), np.uint8)
    return list(frames), source_of(DESIGN, extractors)[1].visual_tokens(torch.from_numpy(frames)).flatten(
        0, 1
    ).cpu().numpy()


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_cached_tokens_and_trees_give_the_librarys_logits(extractors_of, family, tmp_path):
    extractors = extractors_of(family)
    DESIGN.check(extractors, tmp_path)
    ours, theirs, _ = probe(DESIGN, extractors)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)

    source, model = source_of(DESIGN, extractors)[1], LanguageModel.of(DESIGN, extractors)
    frames, visual = pictures(extractors, 1)
    inputs = source.inputs(DESIGN.prompt, frames)
    generated = source.model.generate(
        **inputs, max_new_tokens=12, do_sample=False, suppress_tokens=[*model.unsayable.tolist(), *model.stops]
    )
    (greedy,) = [each.tokens for each in Search(model, 12).run([[visual]], samples=8)[0] if each.greedy]
    assert len(greedy) > 5 and greedy == generated[0, inputs["input_ids"].shape[1] :][: len(greedy)].tolist()

    model.unsayable = model.unsayable[:0]  # so that the chances are the model's own
    ((found,),) = Search(model, 4).run([[visual]])
    batch = model.with_captions([visual], [[Search(model, 5).run([[visual]])[0][0].tokens]])
    assert found.log_prob == pytest.approx(model.log_probs(hardware.on_device(batch))[:5].sum().item(), abs=0.02)


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_captions_behind_one_prefix_score_as_they_do_alone(extractors_of, family):
    extractors = extractors_of(family)
    model, visual = LanguageModel.of(DESIGN, extractors), [pictures(extractors, seed)[1] for seed in (0, 1)]
    captions = [model.encode(["a man runs", "a man", "the end", "a man runs"]), model.encode(["x"])]
    alone, stepper = [], Stepper(model, rows=2)
    for tokens, clip in zip(visual, captions, strict=True):
        for caption in clip:  # token by token, as in a search
            forest, logits = Forest(1), stepper.start([[tokens]])
            for token in caption:
                alone.append(logits[0, 0].log_softmax(0)[token])
                forest.child(len(forest) - 1, token)
                logits = stepper.step([forest], 1)
            alone.append(logits[0, 0].log_softmax(0)[model.prompt.stop])
    for padded in (False, True):
        ours = model.log_probs(hardware.on_device(model.with_captions(visual, captions, padded)))
        torch.testing.assert_close(ours[: len(alone)], torch.stack(alone), atol=1e-4, rtol=0)
        assert (len(ours) > len(alone)) == padded and not ours[len(alone) :].any()


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_clips_searched_together_get_what_they_get_alone(extractors_of, family, monkeypatch):
    """Long enough for the cache to grow twice, with clips left over for a second batch."""
    extractors = extractors_of(family)
    model, device = LanguageModel.of(DESIGN, extractors), hardware.device().type
    clips = [[pictures(extractors, 2 * clip + view)[1] for view in (0, 1)] for clip in range(5)]
    monkeypatch.setitem(search._NODES_AT_ONCE, device, 1)
    alone = Search(model, 50).run(clips, samples=5)
    monkeypatch.setitem(search._NODES_AT_ONCE, device, 48)
    together = Search(model, 50)
    assert together.run(clips, samples=5) == alone and together.run(clips[::-1], samples=5) == alone[::-1]
    assert list(together._steppers) == [3] and len({str(found) for found in alone}) == len(clips)


def first_logits(model, visual):
    return Stepper(model, rows=1).start([[visual]])[0, 0]


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_attention_as_products_gives_the_fused_kernels_tokens(extractors_of, family, monkeypatch):
    calls, attend, (own,) = [], attention.as_products, extractors_of(family).values()
    monkeypatch.setattr(attention, "as_products", lambda *given: calls.append(1) or attend(*given))
    monkeypatch.setattr(hardware, "device", lambda: torch.device("cpu"))
    frames, tokens = torch.from_numpy(np.stack(pictures(extractors_of(family), 0)[0])), []
    for flags in ({"amx_bf16"}, set()):
        monkeypatch.setattr(hardware, "processor_flags", lambda flags=flags: flags)
        tokens.append(load_vision_language.__wrapped__(family, own.assets, "bfloat16").visual_tokens(frames).float())
        assert bool(calls) == (not flags)
    assert torch.cosine_similarity(*tokens, dim=2).min() > 0.99


def test_what_cannot_be_supported_is_refused_by_name(extractors_of, tmp_path):
    with pytest.raises(VidcapError, match="cannot run tiny/qwen3_vl as a generator"):
        DESIGN.check(extractors_of("qwen3_vl"), tmp_path)
    with pytest.raises(VidcapError, match="The prompt holds <image>"):
        replace(DESIGN, prompt="Is <image> red?").check(extractors_of("llava"), tmp_path)
    tiny_models.T.LlamaModel(tiny_models.llava()[0].text_config).save_pretrained(tmp_path / "text")
    with pytest.raises(VidcapError, match="tiny/text is not an image-text-to-text model"):
        Tokens(backbone="tiny/text", weights=str(tmp_path / "text")).find_assets(tmp_path, "float32")
    with pytest.raises(VidcapError, match="only a feature of kind: tokens"):
        load_recipe("default", ["generators.pretrained.tokens=[clip]"])


@given(st.lists(st.tuples(st.integers(0, 1), st.lists(st.integers(0, 2), max_size=5)), min_size=1))
def test_a_node_sees_its_own_prompt_and_caption_and_no_other(captions):
    forest = Forest(2)
    paths = [forest.add(root, tokens) for root, tokens in captions]
    assert len(forest) - 2 == len(
        {(root, *tokens[: end + 1]) for root, tokens in captions for end in range(len(tokens))}
    )
    for (root, tokens), nodes in zip(captions, paths, strict=True):
        assert forest.path(nodes[-1]) == tokens and forest.depths[nodes[-1]] == len(tokens)
        assert np.flatnonzero(forest.visible(nodes[-1:])[0]).tolist() == nodes and nodes[0] == root


def test_samples_follow_the_models_distribution(extractors_of):
    extractors = extractors_of("llava")
    model, visual = LanguageModel.of(DESIGN, extractors), pictures(extractors, 0)[1]
    drawn = Counter()
    for each in Search(model, 1, temperature=0.5).run([[visual]], samples=400)[0]:
        drawn[each.tokens[0]] += each.samples
    scores, tokens = (
        first_logits(model, visual)
        .index_fill(0, torch.tensor([*model.unsayable.tolist(), *model.stops]).to(model.device), -99)
        .topk(40)
    )
    expected = (400 * (scores / 0.5).softmax(0)).tolist()
    assert drawn.total() == 400 and [drawn[token] for token in tokens.tolist()] == pytest.approx(expected, abs=1)


def job_of(extractors, state):
    clips = Clips({"vision": [pictures(extractors, seed)[1] for seed in range(3)]}, [None] * 3)
    split = Split(clips, None, [[caption] for caption in CAPTIONS])
    settings = {"settings": Training(), "seed": 0, "precision": "float32", "state": state}
    return TrainingJob(
        name="p", train=split, val=split, vocabulary=None, fingerprint="", extractors=extractors, **settings
    )


def test_tuned_captions_come_out_as_they_went_in_and_the_base_model_is_untouched(extractors_of, tmp_path):
    extractors = extractors_of("qwen2_vl")
    job, before = job_of(extractors, tmp_path), probe(DESIGN, extractors)[1]
    log = replace(DESIGN, epochs=150, batch=3).fit(job, tmp_path)
    assert len(losses := log["curves"]["val_loss"]) == 5 and losses[-1] < losses[0]
    tuned = DESIGN.load_with(extractors, tmp_path, None, 0)
    proposals = tuned.propose(job.train.clips, Pool(samples=1), 0)
    assert [each.best for each in proposals] == [each.weights.most_common(1)[0][0] for each in proposals] == CAPTIONS
    assert tuned.propose(job.train.clips[2:], Pool(samples=1), 0) == proposals[2:]
    right, wrong = tuned.log_likelihoods(job.train.clips[:1], [CAPTIONS[0], "U.S. iPhone"])
    assert right > wrong + 1 and torch.equal(probe(DESIGN, extractors)[1], before)

    # A clip of two scenes gets captions of both, and neither counts as unlikely.
    both = Clips({"vision": [np.vstack(job.train.clips.features["vision"][:2])]}, [None])
    assert {text for text, _ in tuned.propose(both, Pool(samples=1), 0)[0].weights.most_common(2)} == set(CAPTIONS[:2])
    assert tuned.log_likelihoods(both, CAPTIONS[:2]).min() > wrong + 1


@pytest.mark.skipif(hardware.has_cuda() or "avx2" not in hardware.processor_flags(), reason="needs a CPU with AVX2")
def test_with_8_bits_tuning_is_as_before_and_only_the_search_is_rounded(extractors_of, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "suits_int8", lambda: True)
    exact, job = extractors_of("llava"), job_of(extractors_of("llava"), tmp_path)
    rounded, found = {"vision": replace(exact["vision"], precision="int8")}, []
    for name, extractors in {"exact": exact, "rounded": rounded}.items():
        DESIGN.check(extractors, tmp_path)
        DESIGN.fit(replace(job, extractors=extractors), tmp_path / name)
        tuned = DESIGN.load_with(extractors, tmp_path / name, None, 0)
        found.append(tuned.log_likelihoods(job.train.clips[:1], CAPTIONS))
    assert file_hash(tmp_path / "exact" / ADAPTER) == file_hash(tmp_path / "rounded" / ADAPTER)
    assert 0 < np.abs(found[0] - found[1]).max() < 0.005


def test_a_warm_start_begins_with_the_parents_adapter_and_takes_fewer_steps(extractors_of, tmp_path):
    job, design = job_of(extractors_of("qwen2_vl"), tmp_path), replace(DESIGN, batch=1)
    parent = design.fit(job, tmp_path / "parent")
    warm = replace(job, seed=job.seed + 1, start=Start(tmp_path / "parent", np.array([0]), 0))
    child = replace(design, rate=0.0).fit(warm, tmp_path / "child")
    assert (parent["results"]["steps"], child["results"]["steps"]) == (12, 4)
    assert child["curves"]["val_loss"] == pytest.approx(parent["curves"]["val_loss"][-1:])
    assert parent["curves"]["val_loss"][-1] < parent["curves"]["val_loss"][0]


def test_a_warm_start_has_the_rate_that_a_fresh_run_ends_with(extractors_of, tmp_path):
    job, design = job_of(extractors_of("qwen2_vl"), tmp_path), replace(DESIGN, batch=1)
    warm = replace(job, start=Start(tmp_path, np.array([0]), 0))
    assert fitting._warm_rate(design, warm) == pytest.approx(design.rate * 4 / 12)


def test_merged_weights_do_what_pefts_layers_do(extractors_of):
    extractors = extractors_of("llava")
    (adapted, merged, plain), visual = (
        [LanguageModel.of(DESIGN, extractors) for _ in range(3)],
        pictures(extractors, 0)[1],
    )
    around = adapter.attach(adapted.decoder, 4)
    for parameter in (each for each in around.parameters() if each.requires_grad):
        torch.nn.init.normal_(parameter, std=0.1)
    adapter.merge(merged.decoder, adapter.weights_of(around))
    torch.testing.assert_close(first_logits(merged, visual), first_logits(adapted, visual), atol=1e-4, rtol=0)
    assert (first_logits(merged, visual) - first_logits(plain, visual)).abs().max() > 0.1


@pytest.mark.parametrize("steps", [1, 4, 7])
def test_tuning_resumes_at_the_step_where_it_was_killed(extractors_of, tmp_path, monkeypatch, capsys, steps):
    design, extractors = replace(DESIGN, epochs=4), extractors_of("llava")
    unbroken = design.fit(job_of(extractors, tmp_path / "a"), tmp_path / "a")
    train = fitting.Tuner._train

    def killed(tuner, *arguments):
        if tuner._step == steps:
            raise KeyboardInterrupt
        train(tuner, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
        patch.setattr(fitting.Tuner, "_train", killed)
        design.fit(job_of(extractors, tmp_path / "b"), tmp_path / "b")
    assert design.fit(job_of(extractors, tmp_path / "b"), tmp_path / "b") == unbroken
    assert f"resuming after step {steps} of 8" in capsys.readouterr().err
    assert file_hash(tmp_path / "a" / ADAPTER) == file_hash(tmp_path / "b" / ADAPTER)


def test_tuning_in_two_processes_gives_what_one_gives(extractors_of, tmp_path, monkeypatch):
    """Three clips in batches of two, so that every other step leaves one process without a clip."""
    design, extractors, logs, adapters = replace(DESIGN, epochs=3), extractors_of("llava"), [], []
    for count in "12":
        monkeypatch.setenv(replicas.REPLICAS, count)
        logs.append(design.fit(job_of(extractors, tmp_path / count), tmp_path / count)["curves"])
        adapters.append(torch.cat([each.flatten() for each in load_file(tmp_path / count / ADAPTER).values()]))
        monkeypatch.setattr(fitting, "Tuner", None)  # so the second cannot run in this process
    assert logs[1] == {name: pytest.approx(curve, rel=1e-4) for name, curve in logs[0].items()}
    assert (adapters[1] - adapters[0]).norm() < 1e-3 * adapters[0].norm()


@pytest.mark.parametrize(
    ("said", "whole", "expected"),
    [
        ("a dog\nruns", True, "A dog runs."),
        ('A sign says "Stop."', True, 'A sign says "Stop."'),
        ("A dog runs, a cat sits, and the", False, "A dog runs, a cat sits."),
    ],
)
def test_the_untuned_model_gives_one_whole_sentence(extractors_of, monkeypatch, said, whole, expected):
    monkeypatch.setattr(Search, "run", lambda self, _: [[Found(0, self._model.encode([said])[0], 0, True, whole)]])
    (proposal,) = DESIGN.untuned(extractors_of("llava")).propose(
        Clips({"vision": [np.zeros((8, 64))]}, [None]), Pool(), 0
    )
    assert proposal.best == expected


def test_without_videos_the_default_falls_back_to_the_lstms(capsys):
    given = {"precomputed": {"clip": "clip.npz"}, "has_videos": False}
    assert list(load_recipe("default", **given).generators) == ["first", "second"]
    assert "falls back to the LSTMs" in capsys.readouterr().err
    assert load_recipe("default", **given).generators == load_recipe("lstm", **given).generators


def test_smolvlm_captions_with_no_workspace_and_gives_its_librarys_logits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    render(clip := tmp_path / "clip.mp4", "red", "circle", "up", np.random.default_rng(0))
    (row,) = invoke_json("caption", clip, "--model", "pretrained")
    caption = row["caption"]
    assert "red" in caption and caption[0].isupper() and caption.endswith(".") and len(sentences(caption)) == 1
    assert list(tmp_path.iterdir()) == [clip]

    recipe = load_recipe("default")
    feature = recipe.features["vision"]
    extractor = Extractor(feature, feature.find_assets(tmp_path, "float32"), precision="float32")
    ours, theirs, _ = probe(recipe.generators["pretrained"], {"vision": extractor})
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)

    frame = torch.from_numpy(np.stack(list(sample_frames(Clip(clip), Fit(stretch=(feature.side,) * 2), 1))))
    tokens = [feature.model(replace(extractor, precision=each)).visual_tokens(frame) for each in ("float32", "auto")]
    assert torch.cosine_similarity(tokens[0], tokens[1].float(), dim=2).mean() > 0.99
