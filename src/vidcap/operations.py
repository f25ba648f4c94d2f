"""The commands as Python functions. Each imports what it needs when it is called."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from vidcap.errors import VidcapError, printable
from vidcap.progress import say
from vidcap.results import EvaluationResult, RunResult, Scores, ValidationResult
from vidcap.settings.sections import DEFAULT_NAME, ENSEMBLE
from vidcap.storage import default_workspace

if TYPE_CHECKING:
    from vidcap.recipes.job import Job

File = str | PathLike[str]
Files = File | Sequence[File] | Mapping[str, File]  # a mapping is by split
Pairs = Mapping[str, Any] | Sequence[str]  # or the `KEY=VALUE` texts of the command line
Model = str | int | Path


class Data(TypedDict, total=False):
    """The options of `vidcap validate`. `settings` stands for --set."""

    demo: bool
    videos: File | None
    captions: Files
    columns: Pairs
    where: Pairs
    pool: bool
    features: Pairs
    recipe: File | None
    settings: Pairs


class Training(Data, total=False):
    """The options of `vidcap run`."""

    experiment: str
    name: str
    remote: str | None
    start_from: str | int | None


def run(*, workspace: File | None = None, **options: Unpack[Training]) -> RunResult:
    """Run the pipeline on this machine, from videos to a registered model. What is unchanged is skipped."""
    from vidcap.local import engine
    from vidcap.local.workspace import open_workspace
    from vidcap.stages.helpers.outputs import REPORT_PAGE

    job = _job(options)
    check_present(job.videos, *job.captions)
    layout = open_workspace(Path(workspace or default_workspace()))
    result = engine.run(job, layout)
    return RunResult(**result, **_ensemble_scores(result, layout.workspace), report=REPORT_PAGE.path(layout), job=job)


def validate(*, workspace: File | None = None, **options: Unpack[Data]) -> ValidationResult:
    """Check the captions and decode every video, as a run would. What is wrong is in `errors`, and is not raised."""
    from vidcap.local.workspace import open_workspace
    from vidcap.stages.helpers.findings import Findings
    from vidcap.stages.validate import examine

    try:
        found = examine(_job(options), open_workspace(Path(workspace or default_workspace())))
    except VidcapError as error:
        found = Findings(errors=[str(error)])
    return ValidationResult(**found.report())


def score(
    predictions: File | Mapping[str, str],
    captions: Files,
    *,
    columns: Pairs = (),
    where: Pairs = (),
    subset: bool = False,
) -> Scores:
    """Score a file of predictions, or captions by clip id, against the references in `captions`."""
    from vidcap.scoring.meteor import MISSING, Meteor

    with Meteor() as meteor:
        from vidcap.data.annotations.reading import parse_options
        from vidcap.data.captions import read_data_set
        from vidcap.data.predictions import match_predictions
        from vidcap.scoring import coco

        files, reading = parse_options(_files(captions), _pairs(columns), _pairs(where))
        if not files:
            raise VidcapError("Give the references with --captions FILE.")
        references = read_data_set([Path(path) for path in files], reading)
        for note in references.notes:
            say(printable(note))
        clips = references.clips
        predicted = match_predictions(
            predictions if isinstance(predictions, Mapping) else Path(predictions), clips, subset
        )
        (scores,) = coco.score([list(predicted.values())], [clips[name].captions for name in predicted], meteor)
    if scores["METEOR"] is None:
        say(MISSING)
    if scores["CIDEr"] is None:
        say("CIDEr is undefined for one clip: it weighs each phrase by how rare it is among clips.")
    return Scores.of(scores, len(predicted))


def evaluate(
    *,
    videos: File | None = None,
    captions: Files = (),
    model: Model | Sequence[Model] = "champion",
    split: str | None = None,
    columns: Pairs = (),
    where: Pairs = (),
    pool: bool = False,
    features: Pairs = (),
    experiment: str = DEFAULT_NAME,
    name: str = DEFAULT_NAME,
    workspace: File | None = None,
) -> EvaluationResult:
    """Score one model or several on labelled clips, without those that any of them was trained on.

    With no `split`, that is the test split if the captions name one, and otherwise every clip.
    """
    from vidcap.evaluating import evaluate_models
    from vidcap.recipes.job import caption_files, named_paths
    from vidcap.stages.helpers.labelled_set import Request

    models = [model] if isinstance(model, str | int | Path) else list(model)
    folder = fspath(videos) if videos else None
    files, reading = caption_files(folder, _files(captions), _pairs(columns), _pairs(where), pool)
    if not files or not models:
        raise VidcapError("Give --videos DIR and --captions FILE, and at least one model.")
    arrays = named_paths(_pairs(features))
    check_present(folder, *files, *arrays.values())
    request = Request(
        videos=Path(folder).absolute() if folder else None,
        captions=[Path(file).absolute() for file in files],
        reading=reading,
        features={feature: Path(path) for feature, path in arrays.items()},
        split=split,
    )
    return evaluate_models(models, request, Path(workspace or default_workspace()), name, experiment)


def _job(options: Mapping[str, Any]) -> "Job":
    """The job that the arguments of `run` or `validate` stand for."""
    import yaml

    from vidcap.recipes.job import make_job

    given = dict(options)
    for key in ("videos", "recipe"):
        given[key] = fspath(given[key]) if given.get(key) else None
    for key in ("columns", "where", "features"):
        given[key] = _pairs(given.get(key, ()))
    if isinstance(settings := given.pop("settings", ()), Mapping):
        plain = json.loads(json.dumps(dict(settings), default=fspath))
        settings = {key: yaml.safe_dump(value) for key, value in plain.items()}  # which is what --set reads
    given |= {"captions": _files(given.get("captions", ())), "model_name": given.pop("name", DEFAULT_NAME)}
    return make_job(**given, overrides=_pairs(settings))


def _pairs(pairs: Pairs) -> list[str]:
    if not isinstance(pairs, Mapping):
        return [pairs] if isinstance(pairs, str) else list(pairs)
    several = {key: value if isinstance(value, list | tuple) else [value] for key, value in pairs.items()}
    return [f"{key}={'' if value is None else value}" for key, values in several.items() for value in values]


def _files(files: Files) -> list[str]:
    if isinstance(files, Mapping):
        return _pairs(files)
    return [fspath(file) for file in ([files] if isinstance(files, str | PathLike) else files)]


def check_present(*paths: str | None) -> None:
    """Called before any weights are downloaded."""
    for path in filter(None, paths):
        if not Path(path).exists():
            raise VidcapError(f"{path} does not exist.")


def _ensemble_scores(result: Mapping[str, Any], workspace: Path) -> dict[str, Any]:
    """The sizes come from MLflow, since a run that was waiting may already be rewriting the outputs."""
    from vidcap.tracking.store import connected

    with connected(workspace) as client:
        params = client.get_run(result["run_id"]).data.params
    return {
        split: Scores.of(systems[ENSEMBLE], int(params[f"data.{split}_clips"])) if systems else None
        for split, systems in result["scores"].items()
    }
