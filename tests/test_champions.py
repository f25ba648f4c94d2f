"""Which model may hold an alias: after the demo, other data, deletions, and changes made in MLflow itself."""

import shutil
from dataclasses import replace

import pytest
from support import invoke, invoke_json
from versions import add, command

from vidcap.tracking import pairing, promotion
from vidcap.tracking.registry import SYNTHETIC
from vidcap.tracking.relocation import local_path

pytestmark = pytest.mark.usefixtures("no_java")

OTHER = range(100, 140)  # the clips of another data set


def gate(models, *right, **options):
    return promotion.gate(models, *add(models, *right, **options))


def text(models, *arguments, status=0):
    return invoke(*arguments, "--name", models.name, "--workspace", models.workspace, status=status)


@pytest.fixture
def rescoring(monkeypatch):
    """Set `rescoring[version]` to the clips that it captions well when it meets them for the first time."""
    known = {}

    def recaption(models, version, trained, owner, clips):
        well = {f"c{number}" for number in known.get(version, ())}
        return {clip["id"]: clip["references"][0] if clip["id"] in well else "a thing" for clip in clips}

    monkeypatch.setattr(pairing, "_recaption", recaption)
    return known


def test_the_demo_never_replaces_a_real_model(models, rescoring):
    gate(models, range(10))
    promoted, verdict = gate(models, OTHER, OTHER, data=SYNTHETIC)
    assert not promoted and "synthetic" in verdict.reasons[0] and models.aliases() == {"champion": 1}


@pytest.mark.parametrize(("right", "aliases"), [(range(10), {"champion": 2}), ((), {"challenger": 2})])
def test_the_demo_never_stands_in_a_real_models_way(models, right, aliases):
    assert gate(models, OTHER, OTHER, data=SYNTHETIC)[0]
    gate(models, right)
    assert models.aliases() == aliases
    assert "no earlier champion" in command(models, "rollback", status=1)["error"]


def test_a_real_champion_that_the_demo_once_replaced_is_the_one_to_beat(models):
    gate(models, range(30))
    models.set_champion([1, add(models, OTHER, OTHER, data=SYNTHETIC)[0]])
    assert gate(models, range(10))[1].verdict == "worse" and models.champion() == 1


@pytest.mark.parametrize(("also_knows", "promoted"), [((), False), (range(30), True)])
def test_a_model_of_other_data_must_hold_its_own_on_the_champions_clips(models, rescoring, also_knows, promoted):
    gate(models, range(30), trained=range(40, 100))
    rescoring[2] = also_knows
    outcome, verdict = gate(models, OTHER, OTHER, trained=range(140, 200))
    assert outcome == promoted and verdict.verdict == ("better" if promoted else "inconclusive")
    assert promoted or "comes from other data" in verdict.reasons[0]


def test_a_champion_gains_nothing_from_having_trained_on_copies_of_validation_clips(models):
    gate(models, range(30), trained=range(1000, 1020))
    version, evaluation = add(models, range(20, 40))
    val = [clip | {"copies": [f"hash{1000 + number}"]} for number, clip in enumerate(evaluation.val)]
    promoted, verdict = promotion.gate(models, version, replace(evaluation, val=val))
    assert promoted and verdict.clips == 20


@pytest.mark.parametrize("lost", ["version", "files"])
@pytest.mark.parametrize("then", ["rollback", "gate"])
def test_the_previous_champion_stands_in_for_one_that_is_gone(models, lost, then):
    for right in (8, 22, 38):
        assert gate(models, range(right))[0]
    if lost == "version":
        models.client.delete_model_version(models.name, "3")
    else:
        shutil.rmtree(local_path(models.version(3).source).parent)
    assert models.resolve("champion") == 2
    if then == "rollback":
        assert command(models, "rollback")["champion"] == 2
    else:
        assert gate(models, range(10))[1].verdict == "worse"
    assert models.aliases()["champion"] == 2 and command(models, "rollback")["champion"] == 1


def test_rollback_says_when_the_alias_was_moved_elsewhere_and_remembers_what_it_saw(models):
    gate(models, range(10))
    for version in (2, 3, 4):
        add(models, range(30))
        models.set_alias("champion", version)
        if version == 2:
            promotion.gate(models, 1, pairing.Evaluation.of_version(models, 1))
    result = text(models, "rollback")
    assert "Version 2 is the champion again" in result.stdout and "moved to version 4 outside vidcap" in result.stderr


def test_the_challenger_is_the_best_candidate(models):
    for right, challenger in ((38, None), (20, 2), (10, 2), (30, 4)):
        gate(models, range(right))
        assert models.aliases().get("challenger") == challenger


def test_compare_uses_the_gates_clips(models, rescoring):
    gate(models, range(10), trained=range(40, 50))
    rescoring[1] = range(50, 55)
    _, verdict = gate(models, range(60), range(70), trained=range(100, 110))
    compared = command(models, "compare", 1, 2)
    assert compared["clips"] == verdict.clips == 60
    assert compared["scores"]["CIDEr"]["value"] == verdict.differences["CIDEr"].value


def test_scores_of_different_validation_sets_are_marked(models):
    from vidcap.tracking.records import RunWriter

    for content in ("a", "a", "b"):
        assert "do not compare" not in text(models, "models").stdout
        run = models.client.get_run(models.version(add(models, ())[0]).run_id).info
        RunWriter(models.client, run.experiment_id, run.run_id, 0).datasets("data", "here", {"val": (content, 40)})
    listing = text(models, "models").stdout
    assert (listing.count("#1"), listing.count("#2")) == (2, 1) and "do not compare" in listing


@pytest.mark.parametrize("arguments", [["caption", "a.mp4"], ["rollback"], ["promote", 1], ["models"]])
def test_a_forgotten_name_lists_the_names_that_there_are(tiny_run, arguments):
    where = ["--name", "other", "--workspace", tiny_run.workspace]
    result = invoke(*arguments, *where, status=int(arguments != ["models"]))
    assert "Give --name one of the models here: vidcap." in result.output
    assert invoke_json("models", *where) == []
