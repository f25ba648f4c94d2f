"""What a run with `--start-from` takes from its parent, as the stages hand it on."""

from pathlib import Path
from typing import TypedDict

from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import File
from vidcap.storage import digest

PARENT = "parent"  # a folder of `plan`, with a copy of each network that goes on


class Inheritance(TypedDict):
    model: str  # the parent's fingerprint
    words: list[str]
    trained: list[str]  # the hashes and labels of all that the parent and its own ancestors were trained on
    arrays: dict[str, dict[str, str]]  # precomputed feature -> clip id -> checksum
    sizes: dict[str, int]  # of the features' vectors
    new: list[str]  # the training clips whose content or captions the parent has not learnt


INHERITANCE = File[Inheritance | None]("validate", "inheritance.json")


def parent_network(layout: Layout, name: str) -> Path:
    return layout.output("plan", PARENT) / name


def label_of(clip: str, captions: list[str]) -> str:
    """It still names a clip after that is re-encoded, or when only its features are at hand."""
    return digest([clip, sorted(captions)])[:32]
