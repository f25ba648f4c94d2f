"""Build, store and load a recipe's networks by name. Training and captioning both build them here."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vidcap import hardware
from vidcap.features.backbones.base import uninitialised
from vidcap.models.checkpoint import load_groups, save_groups
from vidcap.models.evaluator import Evaluator
from vidcap.models.generator import Generator
from vidcap.models.inputs import Shapes
from vidcap.models.vocabulary import Vocabulary
from vidcap.recipes.settings import Recipe

WEIGHTS, TUNED = "weights.safetensors", "tuned.safetensors"  # after likelihood training; after self-critical training


def build_network(
    recipe: Recipe, name: str, shapes: Shapes, categories: Sequence[str], vocabulary: Vocabulary
) -> Generator | Evaluator:
    if name in recipe.generators:
        return Generator(recipe.generators[name], recipe.training, shapes, categories, len(vocabulary))
    return Evaluator(recipe.evaluator, shapes, categories, len(vocabulary))


def save_network(model: Generator | Evaluator, path: Path) -> None:
    note = {"shapes": model.inputs.shapes, "categories": model.inputs.categories}
    save_groups(path, {"weights": model.state_dict()}, note)


def load_network(recipe: Recipe, name: str, vocabulary: Vocabulary, path: Path) -> Generator | Evaluator:
    groups, note = load_groups(path)
    with uninitialised(), torch.random.fork_rng(devices=[]):
        model = build_network(recipe, name, note["shapes"], note["categories"], vocabulary)
    model.load_state_dict(groups["weights"], assign=True)
    return model.to(hardware.device()).eval().requires_grad_(False)
