"""A new kind of feature or generator is one file and one line, as docs/developing.md says."""

import json
import os
import shutil

import numpy as np
import yaml
from support import ROOT, run_on_kfp, vidcap, write_csv

from vidcap import software
from vidcap.data.demo import COLOURS, render

RECIPE = {
    "features": {"tint": {"kind": "colour", "frames": 3}},
    "generators": {"lookup": {"kind": "nearest", "reads": ["tint"]}},
    "evaluator": {"inputs": ["tint"], "training": {"max_epochs": 1}},
}


def with_toys(folder):
    """A copy of the package with the two kinds added."""
    package = shutil.copytree(software.PACKAGE, folder / "vidcap")
    for name in ("components", "pipelines"):
        shutil.copytree(ROOT / name, package / name, dirs_exist_ok=True)
    for module, family in (("colour", "features.kinds"), ("nearest", "models.generators")):
        place = package.joinpath(*family.split("."))
        shutil.copy(ROOT / f"tests/toys/{module}.py", place)
        with (place / "__init__.py").open("a") as file:
            file.write(f"from vidcap.{family}.{module} import {module.title()}\n")
    return folder


def test_toy_kinds_go_through_both_engines_the_registry_and_caption(tmp_path):
    (videos := tmp_path / "videos").mkdir()
    random, rows = np.random.default_rng(0), []
    for number, colour in enumerate(list(COLOURS) * 9):
        render(videos / f"{number}.mp4", colour, "square", "left", random)
        rows.append((number, "train" if number < 20 else "val", f"Look, it is {colour.upper()} (truly)!"))
    render(unseen := tmp_path / "unseen.mp4", "red", "square", "up", random)
    captions, recipe = write_csv(tmp_path / "captions.csv", rows), tmp_path / "toys.yaml"
    recipe.write_text(yaml.safe_dump(RECIPE))
    environment = os.environ | {"PYTHONPATH": str(with_toys(tmp_path / "source"))}

    def command(*arguments, workspace):
        return json.loads(vidcap(*arguments, "--workspace", workspace, "--json", env=environment).stdout)

    result = command("run", "--videos", videos, "--captions", captions, "--recipe", recipe, workspace=tmp_path / "ws")
    assert result["promoted"] and list(result["scores"]["val"]) == ["ensemble", "lookup"]
    assert "nearest on tint" in (tmp_path / "ws/outputs/promote/report.html").read_text()

    volume = run_on_kfp(tmp_path / "volume", videos, captions, recipe, env=environment)
    for workspace in (tmp_path / "ws", volume):
        (version,) = command("models", workspace=workspace)
        assert (version["aliases"], version["scores"]["val"]) == (
            ["champion"],
            {"ensemble": result["scores"]["val"]["ensemble"]},
        )
        assert command("caption", unseen, workspace=workspace)[0]["caption"] == "Look, it is RED (truly)!"
