"""What tells runs apart: their names, the columns of `vidcap ui`, and `compare` of several."""

import json
import uuid

from support import TINY, invoke
from versions import add, command

from vidcap.recipes.job import make_job
from vidcap.settings.schema import to_plain
from vidcap.tracking.naming import run_name
from vidcap.tracking.records import RunWriter
from vidcap.tracking.runs import open_run
from vidcap.tracking.view import runs_page


def finish(models, *overrides, **options):
    """The name of a new run with these settings, without its id."""
    job = make_job(overrides=overrides, **(options or {"demo": True}))
    run = RunWriter(models.client, *open_run(models.workspace, models.name, uuid.uuid4().hex), 0)
    name = run_name(run.client, run.experiment, run.run_id, job)
    run.write(to_plain(job.recipe) | {"recipe": job.recipe.name}, [], {})
    models.client.set_terminated(run.run_id)
    return name.removesuffix(f" ({run.run_id[:4]})")


def test_a_name_shows_what_was_changed_of_the_recipe(models):
    assert finish(models, "seed=1", "generators.motion.width=8") == "quick, seed=1, motion.width=8"
    assert finish(models) == "quick"
    assert finish(models, "generators.motion=null") == "quick, no motion"
    assert finish(models, "seed=1", "pool.beam=1", "words.min_count=9", "training.batch=2").endswith(", 1 more")
    assert finish(models, "seed=2", captions=["a.csv"], features=["clip=a.npz"]) == "default, seed=2"
    assert finish(models, demo=True, recipe=str(TINY)) == "tiny"
    assert finish(models, "pool.beam=2", demo=True, recipe=str(TINY)) == "tiny, pool.beam=2"


def test_the_table_ranks_by_validation_and_shows_only_settings_that_differ(models):
    for overrides in ([], ["seed=1"], ["seed=2", "pool.beam=1"], ["generators.motion=null"]):
        finish(models, *overrides)
    experiment = models.client.get_experiment_by_name(models.name).experiment_id
    key = runs_page(models.client, experiment).rpartition("viewStateShareKey=")[2]
    view = json.loads(models.client.get_experiment(experiment).tags[f"mlflow.sharedViewState.{key}"])
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`val_CIDEr`", False)
    assert view["selectedColumns"][2:] == ["tags.`verdict`", "tags.`version`", "params.`seed`", "params.`pool.beam`"]


def test_several_versions_are_each_compared_with_the_first(models, no_java):
    add(models, range(20)), add(models, range(30), seed=1), add(models, range(10), seed=2), add(models, [0], [0])
    result = command(models, "compare", 1, 2, 3)
    assert result["settings"] == [{"key": "seed", "values": ["0", "1", "2"]}]
    assert result["comparisons"] == [command(models, "compare", 1, other) for other in (2, 3)]
    assert result["comparisons"][0]["scores"]["CIDEr"]["low"] > 0 > result["comparisons"][1]["scores"]["CIDEr"]["high"]
    printed = invoke("compare", 1, 2, 3, 4, "--name", models.name, "--workspace", models.workspace).stdout
    assert printed.count(" against ") == 2 and "too few clips" in printed
