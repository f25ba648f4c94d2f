import json
import zipfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from support import invoke, invoke_json, write_csv

from benchmarks.gate import Simulation
from vidcap.scoring.gate import judge, judge_first
from vidcap.scoring.per_clip import References
from vidcap.scoring.significance import bootstrap, independent_groups, p_value
from vidcap.settings.sections import Gate

SENTENCE = st.lists(st.sampled_from("abcde"), min_size=1, max_size=9)
CLIP = st.tuples(st.lists(st.sampled_from("abcdef"), max_size=9), st.lists(SENTENCE, min_size=1, max_size=4))
REFERENCES = [("1", "a man rides a horse"), ("1", "someone rides"), ("2", "a cat drinks milk"), ("3", "two dogs run")]
SAID = {"1": "a man rides a bike", "2": "a cat drinks milk", "3": "dogs run"}


@given(st.lists(CLIP, min_size=2, max_size=6))
def test_the_fast_metrics_equal_pycocoevalcap(clips):
    scores = References([references for _, references in clips]).score([said for said, _ in clips])
    said = {n: [" ".join(clip[0])] for n, clip in enumerate(clips)}
    truth = {n: [" ".join(each) for each in clip[1]] for n, clip in enumerate(clips)}
    assert scores.cider == pytest.approx(Cider().compute_score(truth, said)[1], abs=1e-9)
    assert scores.rouge == pytest.approx(Rouge().compute_score(truth, said)[1], abs=1e-9)
    assert scores.totals()["BLEU-4"] == pytest.approx(Bleu(4).compute_score(truth, said, verbose=0)[0][3], abs=1e-9)


@pytest.fixture(scope="module")
def msrvtt_test(shared, tmp_path_factory):
    with zipfile.ZipFile(shared / "data/msrvtt-annotations/test_videodatainfo.json.zip") as archive:
        return archive.extract("test_videodatainfo.json", tmp_path_factory.mktemp("msrvtt"))


def test_score_gives_a_published_system_its_authors_scores(shared, msrvtt_test, java):
    path = shared / "data/system-outputs/transformer_1.json"
    theirs = json.loads(path.read_text())["scores"]
    expected = [theirs[name] for name in ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")]
    assert list(invoke_json("score", path, "--captions", msrvtt_test).values()) == pytest.approx(expected, abs=0.0005)


@pytest.fixture
def score(tmp_path):
    def run(predictions, *options, status=0):
        (tmp_path / "said.json").write_text(json.dumps(predictions))
        references = write_csv(tmp_path / "references.csv", REFERENCES, header=("video_id", "caption"))
        return invoke("score", tmp_path / "said.json", "--captions", references, "--json", *options, status=status)

    return run


def test_only_meteor_needs_java_and_no_locale_or_line_break_matters(score, java, monkeypatch):
    with_java = json.loads(score(SAID).stdout)
    assert all(0 < value < 10 for value in with_java.values())
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    broken = [
        {"image_id": int(n), "caption": SAID[n].replace(" ", gap)} for n, gap in zip(SAID, "\r\f\u2028", strict=True)
    ]
    assert json.loads(score(broken).stdout) == with_java
    monkeypatch.setenv("PATH", "")
    without = score(SAID)
    assert json.loads(without.stdout) == with_java | {"METEOR": None} and "needs Java" in without.stderr


def test_a_jvm_that_cannot_start_is_an_error(score, java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    assert "Java failed" in score(SAID, status=1).stderr


def test_ids_that_differ_are_named(score, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "no references: 9" in score(SAID | {"9": "a"}, status=1).stderr
    assert "no prediction: 1, 3" in score({"2": SAID["2"]}, status=1).stderr
    one = json.loads(score({"2": SAID["2"]}, "--subset").stdout)
    assert one["CIDEr"] is None and one["ROUGE-L"] == 1


def scenes(count):
    return [[f"a w{n} sees the x{n} there", f"the w{n} sees a x{n}"] for n in range(count)]


def captions(references, right):
    return [clip[0] if number in right else "a thing sees the other" for number, clip in enumerate(references)]


def test_the_bootstrap_interval_is_that_of_the_mean():
    references = scenes(400)
    scores = References.of_captions(references).score_captions(captions(references, range(200)))
    estimate, error = bootstrap(scores)["CIDEr"], scores.cider.std() / np.sqrt(400)
    assert (estimate.high - estimate.low) / 2 == pytest.approx(1.96 * error, rel=0.1)
    paired = bootstrap(scores, scores)["CIDEr"]
    assert (paired.low, paired.high, paired.above_zero, paired.below_zero) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("clips", "ours", "theirs", "verdict", "reason"),
    [
        (40, range(30), range(10), "better", "by chance under 1%"),
        (40, range(10), range(30), "worse", "CIDEr changes by -"),
        (40, range(20), range(20), "inconclusive", "same caption"),
        (40, range(21), range(20, 40), "inconclusive", "too small to tell"),
        (6, range(6), (), "inconclusive", "too small to tell: 6 clips"),
    ],
)
def test_the_gate(monkeypatch, clips, ours, theirs, verdict, reason):
    monkeypatch.setenv("PATH", "")
    references = scenes(clips)
    judged = judge(captions(references, ours), captions(references, theirs), references, Gate())
    assert judged.verdict == verdict and reason in " ".join(judged.reasons)


def test_a_gain_in_cider_does_not_excuse_a_clear_loss_elsewhere(monkeypatch):
    monkeypatch.setenv("PATH", "")
    references = [[f"a man is talking about w{n}"] for n in range(30)]
    judged = judge([f"about w{n}" for n in range(30)], ["a man is talking about it"] * 30, references, Gate())
    assert judged.differences["CIDEr"].low > 0
    assert judged.verdict == "inconclusive" and judged.reasons[0].startswith("BLEU-4 clearly falls")


@pytest.mark.parametrize(
    ("clips", "right", "verdict"),
    [(20, range(1, 12), "better"), (10, range(1, 3), "inconclusive"), (5, range(5), "inconclusive"), (20, (), "worse")],
    ids=["clearly", "by two lucky clips", "on too few clips", "not at all"],
)
def test_a_first_model_must_beat_one_fixed_sentence_by_the_same_test(no_java, clips, right, verdict):
    references = scenes(clips)
    judged = judge_first(captions(references, right), references[0][0], references, Gate())
    assert judged.verdict == verdict


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=8))
def test_the_p_value_is_that_of_trying_every_swap(gains):
    exact = np.mean([np.dot(signs, gains) >= sum(gains) for signs in product((1, -1), repeat=len(gains))])
    assert p_value(np.array(gains, float), 20_000) == pytest.approx(exact, abs=0.015)


@pytest.fixture(scope="module")
def simulation(shared, msrvtt_test):
    return Simulation(Path(msrvtt_test), sorted((shared / "data/system-outputs").glob("*.json")))


@pytest.mark.parametrize(("clips", "trials"), [(10, 400), (30, 400), (100, 200)])
def test_the_gate_passes_at_most_a_tenth_of_equal_models(simulation, no_java, clips, trials):
    assert np.mean(list(simulation.passes(clips, 0, trials))) <= 0.1
    assert np.mean(list(simulation.passes(clips, 0.15, 20))) > 0.2


def test_alike_spans_of_a_few_videos_do_not_pass_an_equal_model(no_java):
    """Each model is right about every span of half of the videos, by chance."""
    spans = [{"video": at // 20, "start": at % 20} for at in range(240)]
    references = [[f"scene {at // 20} goes on"] for at in range(240)]
    random, passed = np.random.default_rng(0), Counter()
    for _ in range(60):
        right = random.random(12) < 0.5
        captions = [
            [own[0] if right[at // 20] == side else "x" for at, own in enumerate(references)] for side in (1, 0)
        ]
        for name, groups in (("by span", None), ("by video", independent_groups(spans))):
            passed[name] += judge(*captions, references, Gate(resamples=200), groups).verdict == "better"
    assert passed["by span"] > 15 and passed["by video"] <= 6


def test_few_videos_are_divided_in_time_and_whole_clips_stand_alone():
    assert independent_groups([None] * 12).tolist() == list(range(12))
    groups = independent_groups([{"video": "a", "start": -at} for at in range(40)])
    assert len(set(groups)) == 10 and np.count_nonzero(np.diff(groups)) == 9
