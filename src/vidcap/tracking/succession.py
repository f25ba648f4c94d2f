"""Changes of champion that no contest decides: by force, back, and after changes that were made in MLflow itself."""

import getpass
import os
from dataclasses import dataclass
from datetime import UTC, datetime

from vidcap.errors import VidcapError
from vidcap.progress import say
from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.registry import CHAMPION, ROLLED_BACK, Registry

_SET_IN_MLFLOW = "vidcap.set_in_mlflow"


@dataclass(frozen=True)
class Rollback:
    rolled_back: int
    champion: int
    notes: list[str]


def force(models: Registry, version: int, reason: str) -> bool:
    """Returns whether the champion changed."""
    if not models.has_files(version):
        raise VidcapError(f"The files of version {version} are gone, so it cannot be the champion.")
    restore_alias(models)
    champions = models.champions()
    if champions[-1:] == [version]:
        return False
    models.tag(version, {"forced_by": _who(), "forced_reason": reason, "forced_at": _now()})
    clear_marks(models, version)
    models.set_champion([*champions, version])
    return True


def roll_back(models: Registry) -> Rollback:
    """Give the alias back to the last champion before this one that can still serve."""
    history = models.history()
    *earlier, retired = history.versions or [0]
    versions = models.versions()
    if not versions:
        raise VidcapError(f"The model '{models.name}' has no versions. {models.advice_for_no_versions()}")
    from_demo = retired in versions and models.is_synthetic(retired)

    def can_serve(version: int) -> bool:
        if version == retired or not models.has_files(version) or ROLLED_BACK in versions[version].tags:
            return False
        return from_demo or not models.is_synthetic(version)

    while earlier and not can_serve(earlier[-1]):
        earlier.pop()
    if not earlier:
        raise VidcapError("There is no earlier champion to go back to. Choose one with `vidcap promote N --force`.")
    notes = []
    if history.moved or (retired in versions and _SET_IN_MLFLOW in versions[retired].tags):
        notes.append(
            f"The alias was moved to version {retired} outside vidcap, and MLflow keeps no history of that. Version "
            f"{earlier[-1]} is the last champion that vidcap knows of; `vidcap promote N --force` chooses another."
        )
    if retired in versions:
        models.tag(retired, {ROLLED_BACK: f"by {_who()} at {_now()}"})
    models.set_champion(earlier)
    return Rollback(retired, earlier[-1], notes)


def restore_alias(models: Registry) -> None:
    """Give the alias to the champion that stands in for a deleted one, for the clients that ask MLflow."""
    champions = models.champions()
    if champions and models.aliases().get(CHAMPION) != champions[-1] and models.champions() == champions:
        say(f"The champion is gone, so version {champions[-1]}, the one before it, is the champion again.")
        models.set_champion(champions)


def record_move(models: Registry) -> None:
    """Remember a champion that was chosen in MLflow itself, so that a later rollback can go to it."""
    if (history := models.history()).moved:
        models.tag(history.versions[-1], {_SET_IN_MLFLOW: "true"})
        models.write_champions(history.versions)


def retire_demo(models: Registry, real: Evaluation) -> None:
    """The demo's model gives way to any model of real data, unless those data are the demo's own clips."""
    champions = models.champions()
    if not champions or not models.is_synthetic(champions[-1]):
        return
    if len(Evaluation.of_version(models, champions[-1]).unseen(real.val)) < len(real.val):
        return
    rest = [version for version in champions if models.has_files(version) and not models.is_synthetic(version)]
    if models.champions() == champions:
        say(f"Version {champions[-1]} was trained on the demo's synthetic clips, so it is no longer the champion.")
        if rest:
            models.set_champion(rest)
        else:
            models.client.delete_registered_model_alias(models.name, CHAMPION)


def clear_marks(models: Registry, version: int) -> None:
    """Remove what no longer holds of a version that vidcap makes champion."""
    for tag in {ROLLED_BACK, _SET_IN_MLFLOW} & models.version(version).tags.keys():
        models.client.delete_model_version_tag(models.name, str(version), tag)


def _who() -> str:
    return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
