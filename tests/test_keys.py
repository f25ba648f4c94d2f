"""Whatever a stage uses is in its key or among the files that it depends on: every module, setting and input."""

import json
import sys
import threading
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib import import_module
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from support import ROOT, TINY, array_data, write_csv, write_video

from vidcap import software
from vidcap.data import workers
from vidcap.features.extractor import Extractor, Feature
from vidcap.recipes.job import make_job
from vidcap.recipes.recipe import Recipe
from vidcap.settings.schema import flatten, to_plain
from vidcap.stages import wiring
from vidcap.stages.graph import STAGES
from vidcap.stages.helpers import outputs
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.plan import Plan
from vidcap.storage import digest, file_hash, folder_hash

pytestmark = pytest.mark.usefixtures("no_java")

CACHED = [stage for stage in STAGES if stage.cached]
BRIEF = ["training.max_epochs=2", "evaluator.training.max_epochs=2"]


def started(job, folder):
    wiring.start(job, layout := Layout.of_workspace(folder), "launch")
    wiring.run_stage(layout, "validate")
    return layout, Plan.read(layout)


@contextmanager
def modules_called(monkeypatch):
    """The source files whose functions run. The workers' tasks run in this process, so that they are seen too."""
    files = set()

    def exchange(stream, function, task):
        result = function(task)
        for item in result if hasattr(result, "__next__") else [result]:
            stream._put(("item", item))

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_name != "<module>":
            files.add(frame.f_code.co_filename)

    with monkeypatch.context() as patch:
        patch.setattr(workers._Stream, "_exchange", exchange)
        threading.setprofile(note), sys.setprofile(note)
        try:
            yield files
        finally:
            threading.setprofile(None), sys.setprofile(None)


def test_a_change_to_any_module_or_file_reruns_each_stage_that_uses_it(tmp_path, monkeypatch):
    for number in range(8):
        write_video(tmp_path / f"videos/{number}.mp4", 18, first=777 * number)
    rows = [(number, ("train", "val")[number % 2], f"a bar {number % 3} moves") for number in range(8)]
    changes = [*BRIEF, "generators.motion={match: [resnet], self_critical: true}", "pool={pick: consensus, samples: 2}"]
    data = {"videos": tmp_path / "videos", "captions": [write_csv(tmp_path / "c.csv", rows)]}
    layout, plan = started(make_job(**data, recipe=str(TINY), overrides=changes), tmp_path / "ws")
    for module in ("timm", "torch._dynamo", "vidcap.features.trajectories.cpu_kernels"):
        import_module(module)  # importing is slow under a profiler

    used, load = {}, outputs.File.load
    for stage in CACHED:
        run = import_module(f"vidcap.stages.{stage.module}").run
        for item in stage.items(plan):
            arguments, read = stage.arguments(plan, item) | stage.hints(plan, item), set()
            monkeypatch.setattr(outputs.File, "load", lambda file, path, read=read: read.add(path) or load(file, path))
            with modules_called(monkeypatch) as used[stage.name, item]:
                run(layout, layout.output(stage.name, item), **arguments)
            depends = [layout.outputs / str(each).replace(outputs.ITEM, item) for each in stage.reads]
            # The hashes stand for paths and spans, the fingerprint of a network's data for the files that hold them,
            # and the codebooks of a feature's companions change only their cached values.
            depends += [outputs.PATHS.path(layout), outputs.SPANS.path(layout)]
            depends += [layout.output("corpus"), outputs.CAPTIONS.path(layout)] if stage.module == "train" else []
            depends += [layout.output("codebooks")] if stage.name == "extract" else []
            assert not [path for path in read if not any(path.is_relative_to(each) for each in depends)], stage.name

    def keys():
        return {(stage.name, item): wiring.key_of(stage, plan, item) for stage in CACHED for item in stage.items(plan)}

    sources = {path: file_hash(path) for path in software.PACKAGE.rglob("*.py")}
    monkeypatch.setattr(software, "file_hash", sources.get)
    before, checked = keys(), 0
    for path, content in sources.items():
        if users := {stage for stage, files in used.items() if str(path) in files}:
            sources[path] = "changed"
            assert {stage for stage, key in keys().items() if key != before[stage]} >= users, path
            sources[path], checked = content, checked + 1
    assert checked > 60


def other_value(value, hint):
    if get_origin(hint) is Literal:
        return next(option for option in get_args(hint) if option != value)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value * 0.9 + 0.03


def hint_of(settings, key):
    *path, name = key.split(".")
    for part in path:
        settings = settings[part] if isinstance(settings, dict) else getattr(settings, part)
    return get_type_hints(type(settings))[name]


def test_a_change_to_any_setting_reruns_each_stage_whose_output_it_changes(tmp_path):
    """Every stage is run whatever its key. One whose dependencies are as before must give what it gave before."""
    array_data(tmp_path, 48)
    options = {"captions": [tmp_path / "captions.csv"], "recipe": str(ROOT / "tests/arrays.yaml")}
    options["features"] = [f"{name}={tmp_path / name}.npz" for name in ("who", "what")]
    results = {}

    def run_all(change):
        job = make_job(**options, overrides=[*BRIEF, "validate.max_excluded=0.5", *change])
        layout, plan = started(job, tmp_path / "ws")
        layout = replace(layout, state=tmp_path / digest(change))  # so that no checkpoint is reused
        for stage, item in [(each, name) for each in CACHED for name in each.items(plan)]:
            paths = [
                layout.outputs / str(each).replace(outputs.ITEM, item)
                for each in (wiring.key_file(stage), *stage.reads)
            ]
            depends = digest([stage.name, [file_hash(at) if at.is_file() else folder_hash(at) for at in paths]])
            wiring.run_stage(layout, stage.name, item)
            output = folder_hash(layout.output(stage.name, item))
            assert results.setdefault(depends, output) == output, f"{change} changes {stage.name} {item}"
        return job.recipe

    recipe: Recipe = run_all([])
    lists = {
        "init": ["what"],
        "persist": ["who"],
        "match": ["what"],
        "inputs": ["who"],
        "widths": [2],
        "generators": ["both"],
    }
    for key, value in flatten(to_plain(recipe)).items():
        if key.startswith(("features.", "generators.subject.")) or key.endswith("kind"):
            continue  # the next test has the features' settings, and the other generator has this one's
        name = key.rpartition(".")[2]
        changed = (
            lists[name]
            if isinstance(value, list)
            else "other"
            if key == "name"
            else other_value(value, hint_of(recipe, key))
        )
        run_all([f"{key}={json.dumps(['who'] if changed == value else changed)}"])
    assert len(results) > 100


@pytest.mark.parametrize("kind", Feature.kinds.values())
def test_every_setting_of_a_feature_is_in_the_keys_of_its_stages(kind):
    """A setting that names a file is left out, since the file's hash stands for it."""
    feature = kind(**{field.name: "org/name" for field in fields(kind) if field.name in ("backbone", "path")})
    job = make_job(demo=True)

    def keys(feature):
        features = job.recipe.features | {"resnet": feature}
        plan = Plan(replace(job, recipe=replace(job.recipe, features=features)), "launch", 0, {})
        stages = [
            digest(wiring.key_of(stage, plan, "resnet")) for stage in CACHED if stage.module in ("extract", "codebooks")
        ]
        return stages, (Extractor(feature, None).key, feature.fitting_key([], "pyav"))

    for name in {field.name for field in fields(kind)} - {"kind", *kind.SOURCES}:
        value = getattr(feature, name)
        changed = keys(
            replace(
                feature, **{name: "org/other" if name == "backbone" else other_value(value, hint_of(feature, name))}
            )
        )
        assert not set(changed[0]) & set(keys(feature)[0]) and changed[1] != keys(feature)[1], name
