"""Train one generator, or the evaluator."""

from pathlib import Path
from typing import Any

import torch

from vidcap.features.table import FeatureTable
from vidcap.hardware import number_type
from vidcap.models.evaluator import Evaluator
from vidcap.models.generator import Generator
from vidcap.models.inputs import Clips
from vidcap.models.networks import TUNED, WEIGHTS, build_network, save_network
from vidcap.models.objectives import Split, evaluator_task, generator_task
from vidcap.models.self_critical import self_critical_task, tuning_settings
from vidcap.models.training import Task, best_epoch
from vidcap.models.training import train as fit
from vidcap.progress import say
from vidcap.recipes.settings import CATEGORY, Recipe, Training
from vidcap.stages.corpus_folder import Corpus
from vidcap.storage import publishing, write_json


def train(name: str, recipe: Recipe, corpus_folder: Path, features: Path, state: Path, out: Path) -> None:
    """`name` is a generator's, or "evaluator". Checkpoints are kept in `state`, which no engine clears."""
    corpus = Corpus(corpus_folder)
    design = recipe.generators.get(name, recipe.evaluator)
    settings = recipe.training if name in recipe.generators else recipe.evaluator.training
    tables = {feature: FeatureTable(features / feature) for feature in design.inputs if feature != CATEGORY}

    def split(part: str) -> Split:
        ids = corpus.splits[part]
        # Validation is without categories, as the model will be served.
        categories = corpus.categories[part] if part == "train" else [None] * len(ids)
        arrays = {feature: table.arrays(ids) for feature, table in tables.items()}
        return Split(Clips(arrays, categories), corpus.sentences(part))

    training, validation = split("train"), split("val")
    known = sorted(set(filter(None, training.clips.categories))) if CATEGORY in design.inputs else []
    seed = recipe.seed_for(name)
    torch.manual_seed(seed)
    model = build_network(recipe, name, training.clips.shapes(design.inputs, settings.frames), known, corpus.vocabulary)
    if isinstance(model, Evaluator):
        task = evaluator_task(name, model, training, validation)
    else:
        lexicons = [corpus.lexicon(feature) for feature in model.design.match]
        task = generator_task(name, model, settings, training, validation, lexicons)

    def run(task: Task, settings: Training, file: Path) -> dict[str, Any]:
        # On a cluster, this machine's number type may differ from that of the one that made the key.
        checkpoint = state / "checkpoints" / "v1" / f"{corpus.key(name)}-{number_type(recipe.precision)}-{file.name}"
        history = fit(model, task, settings, recipe.precision, seed, checkpoint)
        save_network(model, file)
        best = best_epoch(history)
        loss = history[best]["val_loss"]
        say(f"{task.label}: kept epoch {best + 1} of {len(history)}, with validation loss {loss:.3f}.")
        return {"epochs": history, "best": best}

    with publishing(out, "network") as draft:
        record = run(task, settings, draft / WEIGHTS)
        if isinstance(model, Generator) and model.design.self_critical:
            task = self_critical_task(f"{name}, self-critical", model, training, validation)
            record["tuning"] = run(task, tuning_settings(settings), draft / TUNED)
        write_json(draft / "history.json", record)
