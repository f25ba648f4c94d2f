"""`evaluate`, `score` of what `caption` wrote, and the Python functions behind the commands."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support import ROOT, array_data, invoke, invoke_json, write_csv

import vidcap
from vidcap.data.demo import demo_data
from vidcap.tracking.store import tracking_uri

pytestmark = pytest.mark.usefixtures("no_java")

MARKUP = "<script>alert(1)</script>"


def but_meteor(scores):
    return {metric: value for metric, value in scores.items() if metric != "METEOR"}


@pytest.fixture(scope="module")
def demo(tiny_run):
    """The demo's options, and its caption rows by clip."""
    videos, captions = demo_data(tiny_run.workspace / "demo")
    rows = {}
    with captions.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            rows.setdefault(row["video_id"], []).append(row["caption"])
    return videos, captions, rows


def test_evaluate_gives_the_runs_own_test_scores(tiny_run, demo):
    result = invoke_json("evaluate", "--videos", demo[0], "--captions", demo[1], "--workspace", tiny_run.workspace)
    assert but_meteor(result["scores"]) == but_meteor(tiny_run.result["scores"]["test"]["ensemble"])
    assert (result["clips"], result["split"], result["left_out"]) == (48, "test", [])
    client = MlflowClient(tracking_uri(tiny_run.workspace))
    run = client.get_run(result["run_id"])
    assert (run.info.status, run.data.metrics["eval_CIDEr"]) == ("FINISHED", result["scores"]["CIDEr"])
    assert {"report.html", "clips.csv"} <= {file.path for file in client.list_artifacts(result["run_id"])}
    assert invoke_json("score", result["table"], "--captions", demo[1]) == result["scores"]


def test_training_clips_are_left_out_under_any_name_and_users_text_stays_text(tiny_run, demo, tmp_path):
    videos, _, references = demo
    (tmp_path / "clips").mkdir()
    names = {"renamed": "synthetic_train_000", "val": "synthetic_val_000"}
    names |= {"=1+1": "synthetic_test_000", "b": "synthetic_test_001"}
    for name, clip in names.items():
        shutil.copyfile(videos / f"{clip}.mp4", tmp_path / "clips" / f"{name}.mp4")
    rows = [(name, f"{references[clip][0]} {MARKUP}") for name, clip in names.items()] + [("missing", "a dog runs")]
    data = {"videos": tmp_path / "clips", "captions": write_csv(tmp_path / "set.csv", rows, ("id", "caption"))}
    result = vidcap.evaluate(**data, workspace=tiny_run.workspace)
    assert result.clips == 3 and sorted(result.left_out) == ["missing", "renamed"]
    notes = " ".join(result.notes)
    assert "Version 1 was trained on 1 of the 5 clips" in notes and "1 of the clips were its validation" in notes
    page = result.report.read_text("utf-8")
    assert "&lt;script&gt;" in page and MARKUP not in page and "was trained on it" in page
    assert "\n'=1+1," in result.table.read_text("utf-8")
    with pytest.raises(vidcap.VidcapError, match="No clip is left"):
        only = write_csv(tmp_path / "trained.csv", rows[:1], ("id", "caption"))
        vidcap.evaluate(videos=data["videos"], captions=only, workspace=tiny_run.workspace)


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--split", "tset"], "Did you mean 'test'"), (["--model", "9"], "no version or alias '9'"), ([], "--videos DIR")],
)
def test_bad_options_are_explained(tiny_run, demo, options, cause):
    given = ["--captions", demo[1], "--workspace", tiny_run.workspace, *(["--videos", demo[0]] if options else [])]
    assert cause in invoke_json("evaluate", *given, *options, status=1)["error"]


def test_caption_and_score_give_the_runs_own_test_scores(tiny_run, demo, tmp_path):
    clips = sorted(demo[0].glob("synthetic_test_*"))
    invoke("caption", *clips, "--out", tmp_path / "out.csv", "--workspace", tiny_run.workspace)
    scores = invoke_json("score", tmp_path / "out.csv", "--captions", demo[1])
    assert but_meteor(scores) == but_meteor(tiny_run.result["scores"]["test"]["ensemble"])


def test_score_reads_every_format_that_caption_writes(tiny_run, demo, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    clips = [Path(shutil.copy(path, folder)) for path in sorted(demo[0].glob("synthetic_test_*"))[:3]]
    (folder / "broken.mp4").touch()
    captions = vidcap.Captioner.load(workspace=tiny_run.workspace).caption(clips)
    expected = vidcap.score(dict(zip((clip.stem for clip in clips), captions, strict=True)), demo[1], subset=True)

    def caption(*options):
        return invoke("caption", folder, *options, "--workspace", tiny_run.workspace, status=1).stdout

    for name, options in {"plain.txt": [], "printed.json": ["--json"], "printed.csv": ["--format=csv"]}.items():
        (tmp_path / name).write_text(caption("--explain", *options), "utf-8")
    for name in ("out.jsonl", "out.parquet"):
        caption("--explain", "--out", tmp_path / name)
    for form in ("vtt", "srt"):
        caption("--every", "5", "--format", form, "--out", tmp_path / form)
    written = [path for path in tmp_path.glob("[!.]*") if path != folder]
    assert len(written) == 7
    for path in written:
        assert vidcap.score(path, demo[1], subset=True) == expected, path


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example of docs/python.md, run with small arrays in place of its videos."""
    folder = tmp_path_factory.mktemp("example")
    array_data(folder)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)
    code = code.replace('"videos": "clips"', '"features": {"who": "who.npz", "what": "what.npz"}')
    code = code.replace("validate(**data)", "validate(**data, recipe=RECIPE)").replace('"quick"', "RECIPE")
    names = {"RECIPE": ROOT / "tests/arrays.yaml"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PATH", "")
        exec(code, names)
    return folder, names


def test_the_example_of_the_docs_runs(example):
    run, result = example[1]["run"], example[1]["result"]
    assert run.job.recipe.seed == 1 and run.report.is_file()
    assert result.scores == run.test == vidcap.score(example[1]["captions"], example[0] / "captions.csv")
    assert run.test.clips == 24 and run.test.cider > 1


def test_several_models_meet_the_same_clips_and_arrays_are_known_by_their_content(example, monkeypatch):
    monkeypatch.chdir(example[0])
    with Path("captions.csv").open(encoding="utf-8") as file:
        edited = [(clip, f"{caption} today") for clip, _, caption in list(csv.reader(file))[1:]]
    data = ["--captions", write_csv(Path("edited.csv"), edited, ("id", "caption"))]
    data += ["--features=who=who.npz", "--features=what=what.npz"]
    other = ROOT / "tests/stored/format1/model"
    result = invoke_json("evaluate", *data, "--model", other, "--model", "champion")
    assert (result["clips"], len(result["left_out"])) == (48, 48)
    assert any("does not list its training clips" in note for note in result["notes"])
    first, second = result["models"]
    lead = second["lead"]["CIDEr"]
    assert lead["low"] < lead["value"] == second["scores"]["CIDEr"] - first["scores"]["CIDEr"] < lead["high"]
    low, high = result["intervals"]["CIDEr"]
    assert low < result["scores"]["CIDEr"] == first["scores"]["CIDEr"] < high
    assert "less champion (version 1)" in invoke("evaluate", *data, "--model", "champion", "--model", 1).stdout
    assert "--features what=PATH" in invoke_json("evaluate", *data[:-1], status=1)["error"]


def test_settings_keep_their_types(tmp_path, monkeypatch):
    jobs = []
    monkeypatch.setattr("vidcap.local.engine.run", lambda job, _: jobs.append(job) or 1 / 0)
    settings = {"training.rate": 1e-05, "generators.motion": None, "evaluator.inputs": ("dt",), "name": "123"}
    with pytest.raises(ZeroDivisionError):
        vidcap.run(demo=True, settings=settings, name="other", workspace=tmp_path)
    recipe = jobs[0].recipe
    assert (recipe.training.rate, list(recipe.generators), recipe.evaluator.inputs) == (1e-05, ["appearance"], ("dt",))
    assert (recipe.name, jobs[0].model_name) == ("123", "other")


def test_the_functions_import_nothing_heavy_until_they_are_called():
    code = "import sys; from vidcap import run, score; assert not {'torch', 'mlflow', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
