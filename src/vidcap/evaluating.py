"""Caption a labelled set with some models, and score them all on the clips that are fair to every one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vidcap.bundle import Card
from vidcap.captioner import Captioner
from vidcap.ensemble.ensemble import Choice
from vidcap.errors import ClipError, VidcapError, printable, stop_if_transient
from vidcap.local.workspace import open_workspace
from vidcap.progress import reporting, say
from vidcap.results import ClipResult, EvaluationResult, Lead, ModelResult, Scores
from vidcap.scoring import coco
from vidcap.scoring.meteor import MISSING, Meteor
from vidcap.scoring.per_clip import ClipScores, References
from vidcap.scoring.significance import bootstrap
from vidcap.settings.schema import from_plain
from vidcap.settings.sections import PRETRAINED, Checks
from vidcap.stages.helpers.labelled_set import LabelledSet, Request
from vidcap.stages.helpers.sufficiency import list_reasons
from vidcap.storage import read_json
from vidcap.tracking.evaluation import Evaluation, groups_of
from vidcap.tracking.evaluation_runs import evaluation_run, record_evaluation
from vidcap.tracking.locate import locate, registered_as
from vidcap.tracking.registry import registry
from vidcap.tracking.runs import run_artifact

_FOLDER = "evaluations"  # in the workspace


@dataclass(frozen=True)
class _Model:
    given: str
    folder: Path | None = None  # None for the untuned model
    version: int | None = None
    card: Card | None = None
    training: Evaluation | None = None  # known only for a registered model
    checks: Checks = Checks()  # by which its run split the clips

    @property
    def arrays(self) -> list[str]:
        features = self.card.recipe.features if self.card else {}
        return [name for name, feature in features.items() if not feature.NEEDS_VIDEO]

    def __str__(self) -> str:
        return f"version {self.version}" if self.training else f"the model {self.given}"


def evaluate_models(
    references: Sequence[str | int | Path], request: Request, workspace: Path, name: str, experiment: str
) -> EvaluationResult:
    models = [_find(each if isinstance(each, Path) else str(each), workspace, name) for each in references]
    for model in models:
        _check_inputs(model, request)
    layout = open_workspace(workspace)
    data = LabelledSet(request, models[0].checks, layout.state)
    with evaluation_run(workspace, experiment) as run:
        data.check(request.videos, models[0].card.recipe.decoder if models[0].card else "pyav")
        notes, left_out = data.notes, {clip: data.unusable[clip] for clip in data.chosen if clip in data.unusable}
        trained = _training_clips(models, data, notes)
        clips = _remaining(data, left_out | trained)
        choices = [_caption(model, data, clips, left_out) for model in models]
        if left_out:
            notes.append(f"{len(left_out):,} of the {len(data.chosen):,} clips cannot be used, and are left out.")
        left_out |= trained
        clips = _remaining(data, left_out)
        for model in models:
            records = [data.record(clip, model.arrays) for clip in clips]
            if model.training and (validated := len(clips) - len(model.training.unseen(records))):
                notes.append(f"The scores flatter {model}: {validated:,} of the clips were its validation clips.")
        scored = _score(models, [[each[clip] for clip in clips] for each in choices], data, clips)
        notes += [MISSING] if scored[0].scores.meteor is None else []
        folder = layout.workspace / _FOLDER / run.run_id
        result = EvaluationResult(
            scored, data.split, left_out, notes, run.run_id, folder / "report.html", folder / "clips.csv"
        )
        record_evaluation(run, result, request.captions[0], [data.record(clip, request.features) for clip in clips])
    return result


def _find(reference: str | Path, workspace: Path, name: str) -> _Model:
    if reference == PRETRAINED:
        return _Model(PRETRAINED)
    folder, version = locate(reference, workspace, name)
    if not (registered := registered_as(reference, name)) or version is None:
        return _Model(str(reference), folder, version, Card.read(folder))
    with registry(workspace, registered[0]) as models:
        training = Evaluation.of_version(models, version)
        with run_artifact(workspace, str(models.version(version).run_id), "recipe.json") as file:
            checks = from_plain(Checks, read_json(file)["validate"])
    return _Model(str(reference), folder, version, Card.read(folder), training, checks)


def _check_inputs(model: _Model, request: Request) -> None:
    read = list(model.card.sizes) if model.card else []
    if missing := [name for name in model.arrays if name in read and name not in request.features]:
        raise VidcapError(f"The model {model.given} reads precomputed arrays. Give --features {missing[0]}=PATH.")
    if not request.videos and (not model.card or set(read) - set(model.arrays)):
        raise VidcapError(f"The model {model.given} reads videos. Give --videos DIR.")


def _training_clips(models: list[_Model], data: LabelledSet, notes: list[str]) -> dict[str, str]:
    """The reason to leave out each. What the user should know is added to the notes."""
    reasons: dict[str, str] = {}
    for model in models:
        if model.training and (trained := data.trained_on(model.training, model.arrays)):
            notes.append(
                f"{str(model).capitalize()} was trained on {len(trained):,} of the {len(data.chosen):,} clips, "
                "so those are left out."
            )
            reasons = dict.fromkeys(sorted(trained), f"{model} was trained on it") | reasons
        elif model.folder and not model.training:
            notes.append(
                f"The folder {model.given} does not list its training clips, so any that are here flatter it. "
                "Name a registered version to have them left out."
            )
    return reasons


def _remaining(data: LabelledSet, left_out: dict[str, str]) -> list[str]:
    if not (clips := [clip for clip in data.chosen if clip not in left_out]):
        raise VidcapError(
            f"No clip is left to score:\n{list_reasons(dict(list(left_out.items())[:5]))}\n"
            "Give clips that can be read, and that no model was trained on."
        )
    return clips


def _caption(model: _Model, data: LabelledSet, clips: list[str], failed: dict[str, str]) -> dict[str, Choice]:
    """No category is given, as when a run scores its model. Failures are added to `failed`."""
    say(printable(f"Captioning {len(clips):,} clips with {model}."))
    captioner, choices, errors = Captioner(model.folder, model.version), {}, {}
    videos = [data.sources[clip] for clip in clips if captioner.needs_video]
    arrays = {name: [data.array(name, clip) for clip in clips] for name in captioner.precomputed}
    with reporting("captioning", len(clips), "clip") as progress:
        for clip, outcome in zip(clips, captioner.explain(videos, features=arrays), strict=True):
            if isinstance(outcome, ClipError):
                errors[clip] = outcome
            else:
                choices[clip] = Choice(outcome.candidates[:1], {}, outcome.confidence)
            progress.update()
    stop_if_transient(errors.items())
    failed |= {clip: str(error) for clip, error in errors.items()}
    return choices


def _score(models: list[_Model], choices: list[list[Choice]], data: LabelledSet, clips: list[str]) -> list[ModelResult]:
    references, groups = [data.clips[clip].captions for clip in clips], groups_of([data.record(clip) for clip in clips])
    captions, truth = [[choice.caption for choice in each] for each in choices], References.of_captions(references)
    with Meteor() as meteor:
        totals = list(coco.score(captions, references, meteor))
        by_clip = [truth.score_captions(each, meteor) for each in captions]
    results = []
    for at, model in enumerate(models):
        ciders = by_clip[at].cider.tolist() if len(clips) > 1 else [None]
        per_clip = [
            ClipResult(clip, choice.caption, choice.confidence, cider, texts)
            for clip, choice, cider, texts in zip(clips, choices[at], ciders, references, strict=True)
        ]
        ranges = _estimates(totals[at], by_clip[at], groups)
        lead = _estimates(_less(totals[at], totals[0]), by_clip[at], groups, by_clip[0]) if at else {}
        intervals = {metric: (each.low, each.high) for metric, each in ranges.items()}
        scores = Scores.of(totals[at], len(clips))
        results.append(ModelResult(model.given, model.version, scores, intervals, lead, per_clip))
    return results


def _less(ours: coco.Scores, theirs: coco.Scores) -> coco.Scores:
    return {key: None if value is None else value - (theirs[key] or 0) for key, value in ours.items()}


def _estimates(
    reported: coco.Scores, clips: ClipScores, groups: np.ndarray, other: ClipScores | None = None
) -> dict[str, Lead]:
    """METEOR is resampled as a mean over clips, so its interval is moved to the reported figure, which pools them."""
    drawn = bootstrap(clips, other, groups=groups) if len(groups) > 1 else {}
    return {
        metric: Lead(value, value + min(each.low - each.value, 0), value + max(each.high - each.value, 0))
        for metric, value in reported.items()
        if value is not None and (each := drawn.get(metric))
    }
