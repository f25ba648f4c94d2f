import json
import subprocess
import sys

import pytest
import yaml
from support import ROOT, invoke

from vidcap.errors import VidcapError
from vidcap.features.kinds import Precomputed
from vidcap.local.dvc_file import dvc_yaml
from vidcap.recipes.job import Job, make_job
from vidcap.recipes.loading import BUILT_IN, load_recipe
from vidcap.recipes.recipe import Recipe
from vidcap.settings.schema import flatten, from_plain, to_plain


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_recipe_survives_the_trip_to_an_engine(name):
    recipe = load_recipe(name)
    assert from_plain(Recipe, to_plain(recipe)) == recipe


def test_the_checkouts_params_are_the_demo():
    assert from_plain(Job, yaml.safe_load((ROOT / "params.yaml").read_text())["job"]) == make_job(demo=True)


def test_the_checkouts_dvc_yaml_is_the_graph():
    assert (ROOT / "dvc.yaml").read_text() == dvc_yaml(), "write it again: python -m vidcap.local.dvc_file > dvc.yaml"


def test_set_changes_adds_and_removes():
    changes = ["training.rate=1e-4", "generators.appearance=null", "generators.new={init: dt, depth: 3}"]
    recipe = load_recipe("quick", changes)
    assert (recipe.training.rate, recipe.evaluator.training.rate) == (1e-4, 0.004)
    assert list(recipe.generators) == ["motion", "new"] and recipe.generators["new"].init == ("dt",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("training.rat=1", "Unknown setting 'training.rat'. Did you mean 'rate'"),
        ("training.batch=0", "at least 1"),
        ("training.batch=true", "a whole number"),
        ("decoder=ffmpeg", "one of pyav, decord"),
        ("generators.motion.init=[td]", "Did you mean 'dt'"),
        ("generators.a;rm={init: dt}", "cannot be a name"),
        ("generators.blind={persist: category}", "reads no feature"),
        ("features.new.frames=2", "'features.new.backbone' is missing"),
        ("seed", "key=value"),
    ],
)
def test_a_wrong_setting_is_named(change, message):
    with pytest.raises(VidcapError, match=message):
        load_recipe("quick", [change])


def test_without_videos_the_given_arrays_stand_in_for_every_feature():
    recipe = load_recipe("paper", precomputed={"mine": "mine.npz"}, has_videos=False)
    assert list(recipe.features) == ["mine"] and isinstance(recipe.features["mine"], Precomputed)
    assert (recipe.generators["model1"].init, recipe.generators["model1"].persist) == (("mine",), ("mine", "category"))
    with pytest.raises(VidcapError, match="No model of the recipe reads the feature 'mine'"):
        load_recipe("paper", precomputed={"mine": "mine.npz"})


def test_the_docs_describe_every_setting():
    page = (ROOT / "docs" / "recipes.md").read_text()
    keys = {
        key.rpartition(".")[2] for name in BUILT_IN for key in flatten(to_plain(load_recipe(name)) | {"published": 0})
    }
    assert not [key for key in keys if f"`{key}`" not in page]


def test_help_imports_nothing_heavy():
    script = "import sys; from vidcap.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "click" in loaded and not loaded & {"torch", "numpy", "pandas", "mlflow", "dvc", "kfp", "av"}


def test_help_gives_each_commands_first_sentence_whole():
    listed = " ".join(invoke("--help").stdout.partition("Commands:")[2].split())
    assert "..." not in listed and "give the fix for each failure." in listed


@pytest.mark.parametrize("name", BUILT_IN)
def test_one_override_changes_one_value(name):
    before = flatten(to_plain(load_recipe(name)))
    for key, value in before.items():
        step = -1 if key == "words.max_length" else 1  # the default recipe has the most that it allows
        changed = value + step if type(value) is int else value * 0.9 if type(value) is float else value
        after = flatten(to_plain(load_recipe(name, [f"{key}={json.dumps(changed)}"])))
        assert after == before | {key: changed}


def test_no_built_in_recipe_puts_the_training_captions_into_its_model():
    assert [load_recipe(name).pool.neighbours for name in BUILT_IN] == [0] * len(BUILT_IN)


@pytest.mark.parametrize(
    "remote", ["https://SECRET@host/x", "https://host/x?sig=SECRET", "azure://c/x?sig=SECRET", "ssh://me:SECRET@host/x"]
)
def test_a_url_with_a_secret_is_refused_without_showing_it(remote):
    with pytest.raises(VidcapError, match="may hold no token") as raised:
        make_job(demo=True, remote=remote)
    assert "SECRET" not in str(raised.value)
    assert make_job(demo=True, remote="ssh://me@host/x").remote == "ssh://me@host/x"
