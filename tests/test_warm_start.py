"""`--start-from`: what a child takes from its parent, and that it is never judged on a clip that an ancestor learnt."""

import csv
import uuid
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, TINY, array_data, write_csv

from vidcap.errors import VidcapError
from vidcap.local.workspace import open_workspace
from vidcap.models.data import Clips
from vidcap.models.generators.lstm import Lstm
from vidcap.models.generators.lstm.network import LstmNetwork
from vidcap.models.training.checkpoint import save_network
from vidcap.models.training.warm_start import carry_over, epoch_order
from vidcap.recipes.job import make_job
from vidcap.settings.sections import Training
from vidcap.stages import wiring
from vidcap.stages.graph import STAGES
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.inheritance import INHERITANCE
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.storage import file_hash
from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.store import connected

pytestmark = pytest.mark.usefixtures("no_java")


def test_an_epoch_holds_every_new_example_and_a_changing_draw_of_the_old():
    new = np.arange(100, 140)
    first, second = (epoch_order(np.random.default_rng(seed), 200, new, batch=2) for seed in (0, 1))
    assert len(first) == len(set(first)) == 60 and set(new) < set(first) != set(second)
    assert len(epoch_order(np.random.default_rng(0), 200, new[:1], batch=32)) == 32


def test_a_network_with_more_words_and_categories_begins_with_its_parents_logits(tmp_path):
    design = Lstm(init=("a",), persist=("category", "a"), width=8)
    parent, child = (
        LstmNetwork(design, Training(), {"a": (1, 4)}, categories, words).eval()
        for categories, words in ((["m", "z"], 6), (["b", "m", "n", "z"], 9))
    )
    save_network(parent, tmp_path / "parent")
    carry_over(child, tmp_path / "parent", {"init.weight": design.init, "persist.weight": design.persist})
    clips = Clips({"a": list(np.random.default_rng(0).random((3, 1, 4), np.float32))}, ["z", "m", "n"])
    theirs, ours = (
        model(model.context(model.inputs.tensors(clips)), np.array([[2, 5, 0]] * 3))[0] for model in (parent, child)
    )
    torch.testing.assert_close(ours[:, :6], theirs)


class Family:
    """Runs in one workspace, in this process, on changing selections of one data set."""

    def __init__(self, folder):
        array_data(folder, 144)
        with (folder / "captions.csv").open(encoding="utf-8") as file:
            self.rows = list(csv.reader(file))[1:]
        self.folder, self.layout = folder, open_workspace(folder / "ws")
        self.first = [row for row in self.rows if int(row[0]) < 96]

    def run(self, rows, start_from=None, changes=(), until="promote", who="who"):
        job = make_job(
            captions=[write_csv(self.folder / "now.csv", rows)],
            features=[f"who={self.folder / who}.npz", f"what={self.folder}/what.npz"],
            recipe=str(ROOT / "tests/arrays.yaml"),
            overrides=["generators.subject=null", *changes],
            start_from=start_from,
        )
        wiring.start(job, self.layout, uuid.uuid4().hex)
        for stage in STAGES:
            for item in stage.items(Plan.read(self.layout)):
                wiring.run_stage(self.layout, stage.name, item)
            if stage.name == until:
                return outputs.RESULT.read(self.layout) if until == "promote" else None


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    family = Family(tmp_path_factory.mktemp("family"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        family.parent = family.run(family.first)
    return family


def test_with_nothing_new_the_parent_stays_and_no_version_is_added(family):
    assert family.run(family.first, "champion")["version"] == family.parent["version"]


def test_a_child_that_hardly_trains_knows_what_its_parent_knew_and_no_ancestors_clip_is_held_out(family):
    # The child's data lacks clips 000 to 011, which only the parent has learnt, and has a new word.
    rows = [row for row in family.rows if int(row[0]) >= 12]
    rows += [(clip, split, text + " today") for clip, split, text in rows if clip == "096"]
    child = family.run(rows, "champion", ["training.rate=1e-6", "evaluator.training.rate=1e-6"])
    assert INHERITANCE.read(family.layout)["new"] == [f"{at:03}" for at in (*range(96, 108), *range(120, 132))]
    assert outputs.CORPUS.read(family.layout)["vocabulary"][-1] == "today" and child["version"] == 2
    assert child["scores"]["val"]["ensemble"]["ROUGE-L"] > 0.95
    ours, theirs = (Evaluation.of_run(family.layout.workspace, each["run_id"]) for each in (child, family.parent))
    assert ours.trained > theirs.trained
    with connected(family.layout.workspace) as client:
        recorded = client.get_run(child["run_id"])
    assert recorded.data.params["start_from"] == "models:/vidcap/1" and "from champion" in recorded.info.run_name

    moved = {"000": "val", "001": "test", "096": "val"}
    rows = [(clip, moved.get(clip, split), text + " again" * (clip == "001")) for clip, split, text in family.rows]
    family.run(rows, 2, until="corpus")
    used = {clip for clips in outputs.CORPUS.read(family.layout)["splits"].values() for clip in clips}
    assert len(used) == 141 and used.isdisjoint(moved)
    assert all(
        "models:/vidcap/2 was trained" in each["reason"] for each in outputs.REPORT.read(family.layout)["excluded"]
    )


def test_a_network_of_another_design_starts_afresh_beside_those_that_go_on(family):
    family.run(family.first, 1, ["generators.both.width=16", "training.max_epochs=1"], until="evaluator")
    assert outputs.training_log(family.layout, "both")["curves"]
    assert not outputs.training_log(family.layout, "evaluator")["curves"]


def test_a_start_that_cannot_work_is_refused_with_its_cause(family):
    swapped = [(clip, {"train": "val", "val": "train"}.get(split, split), text) for clip, split, text in family.first]
    with np.load(family.folder / "who.npz") as arrays:
        np.savez(family.folder / "other.npz", **{clip: -rows for clip, rows in arrays.items()})
    for cause, options in {
        "Cannot start from '9'": {"start_from": 9},
        "takes an alias, a version": {"start_from": "./folder"},
        "No network can go on": {"changes": ["generators.both.depth=1", "evaluator.maps=4"]},
        "too few are left": {"rows": swapped},
        "arrays of 'who' are not those": {"who": "other"},
    }.items():
        with pytest.raises(VidcapError, match=cause):
            family.run(**{"rows": family.first, "start_from": 1} | options)


def test_a_child_keeps_its_parents_codebooks_and_only_the_networks_whose_features_are_the_same(tiny_run, tmp_path):
    layout = replace(Layout.of_workspace(tmp_path), workspace=tiny_run.workspace)

    def plan(*changes):
        return Plan.make(make_job(demo=True, recipe=str(TINY), overrides=changes, start_from=1), "launch", layout)

    same = plan()
    assert same.parent.networks == ("appearance", "motion", "evaluator")
    assert file_hash(same.assets["dt"].folder / "codebooks.safetensors") == file_hash(
        tiny_run.workspace / "outputs/codebooks/dt/codebooks.safetensors"
    )
    assert plan("features.dt.words=8").parent.networks == ("appearance",)
