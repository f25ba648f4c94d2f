"""Score a recipe: the pipeline's own stages train it on each fold, and its captions of the judged clips are kept."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from vidcap.features.table import FeatureTable
from vidcap.hardware import backbone_type
from vidcap.recipes.recipe import Recipe
from vidcap.scoring.per_clip import References
from vidcap.settings.schema import to_plain
from vidcap.settings.sections import EVALUATOR, Checks
from vidcap.software import code_hash
from vidcap.stages import wiring
from vidcap.stages.codebooks import with_codebooks
from vidcap.stages.ensemble import captions_of_test
from vidcap.stages.helpers.inheritance import INHERITANCE
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import CAPTIONS, AnnotatedClip
from vidcap.stages.plan import Plan, find_assets
from vidcap.storage import digest, publish_once, read_json, write_json
from vidcap.sweeps.folds import Fold, judged_in

_CAPTIONS = "captions.json"


def score(layout: Layout, recipe: Recipe, folds: list[Fold]) -> float:
    """CIDEr over the judged clips of all folds. Each fold's captions are kept under all that decides them."""
    plan, annotated = _plan_for(recipe, layout), CAPTIONS.read(layout)["clips"]
    tables = {name: FeatureTable(layout.output("extract", name)) for name in recipe.features}
    identity = [code_hash(__name__), to_plain(plan.job.recipe), backbone_type(recipe.precision)]
    captions, references = [], []
    for fold in folds:
        clips = {clip: AnnotatedClip(**annotated[clip] | {"split": role}) for clip, role in fold.items()}
        features = {name: [plan.extractors[name].key, table.checksums(list(clips))] for name, table in tables.items()}
        folder = layout.state / "trials" / digest([identity, list(clips.items()), features])
        captions += read_json(publish_once(folder, "trial", partial(_fit, layout, plan, clips)) / _CAPTIONS)
        references += [clips[clip]["captions"] for clip in judged_in(fold)]
    return float(References.of_captions(references).score_captions(captions).cider.mean())


def _plan_for(recipe: Recipe, layout: Layout) -> Plan:
    shared = Plan.read(layout)
    assets = shared.assets | find_assets(recipe, recipe.text_inputs - shared.assets.keys(), layout)
    # The share of clips that are set aside is the winner's to check, on all of them.
    recipe = replace(recipe, validate=Checks(max_excluded=1))
    return replace(shared, job=replace(shared.job, recipe=recipe), assets=assets)


def _fit(shared: Layout, plan: Plan, clips: dict[str, AnnotatedClip], draft: Path) -> None:
    """The stages run in a folder of their own, which has the shared features and lists only the fold's clips."""
    layout, recipe = replace(shared, outputs=draft / "outputs"), plan.job.recipe
    for generator in recipe.generators.values():
        generator.check(plan.extractors, layout.state)
    plan.write(layout.output("plan"))
    CAPTIONS.write(layout.output("validate"), {"clips": clips, "excluded": 0})
    INHERITANCE.write(layout.output("validate"), None)
    for stage in ("codebooks", "extract"):
        layout.output(stage).symlink_to(shared.output(stage).absolute())
    wiring.run_stage(layout, "corpus")
    for name in recipe.generators:
        wiring.run_stage(layout, "generator", name)
    wiring.run_stage(layout, EVALUATOR)
    write_json(draft / _CAPTIONS, captions_of_test(layout, recipe, with_codebooks(layout, plan.extractors)))
    shutil.rmtree(layout.outputs)
