"""A model folder: all that a captioner needs, and nothing of the machine that made it."""

from dataclasses import dataclass
from pathlib import Path

from vidcap.features.assets import Assets
from vidcap.features.extractor import Extractor, Extractors
from vidcap.hardware import number_type
from vidcap.recipes.recipe import Recipe
from vidcap.settings.schema import from_plain, to_plain
from vidcap.storage import digest, file_hash, files_under, link_or_copy, manifest_of, opened, read_json, write_json

KIND = "model"
_CARD = "model.json"


@dataclass(frozen=True, kw_only=True)
class Card:
    recipe: Recipe
    words: tuple[str, ...]
    max_words: int
    sizes: dict[str, int]  # of each feature that captioning needs
    assets: dict[str, str]  # by feature, the hash of its weights or codebooks

    @classmethod
    def read(cls, folder: Path) -> "Card":
        return from_plain(cls, read_json(opened(folder, KIND) / _CARD))

    def write(self, folder: Path) -> None:
        write_json(folder / _CARD, to_plain(self))

    def extractors(self, folder: Path) -> Extractors:
        stored = manifest_of(folder)["format"]
        assets = {
            name: Assets(_assets_folder(folder, content), content, format=stored)
            for name, content in self.assets.items()
        }
        recipe = self.recipe
        # Before format 5, `auto` never meant 8 bits. Those models go on giving the captions that they gave.
        precision = recipe.precision if stored >= 5 else number_type(recipe.precision)
        return {
            name: Extractor(recipe.features[name], assets.get(name), recipe.decoder, precision) for name in self.sizes
        }


def fingerprint(folder: Path) -> str:
    """A hash of a model. Its card holds the hashes of its assets, which are too large to read again."""
    return digest(
        {name: file_hash(path) for name, path in files_under(folder).items() if not name.startswith("assets/")}
    )


def column_of(feature: str) -> str:
    """Where a request to a served model holds a precomputed feature."""
    return "video_features" if feature == "video" else feature


def _assets_folder(folder: Path, content_hash: str) -> Path:
    return folder / "assets" / content_hash[:32]


def add_assets(folder: Path, extractors: Extractors) -> None:
    """Complete a model folder with its weights and codebooks. Until then it is small enough to version."""
    for name, content in Card.read(folder).assets.items():
        source, target = extractors[name].assets, _assets_folder(folder, content)
        assert source and source.hash == content
        if not target.exists():
            for file, path in extractors[name].settings.model_files(source).items():
                link_or_copy(path, target / file)
