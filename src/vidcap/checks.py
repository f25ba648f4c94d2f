"""The result of one of `vidcap doctor`'s checks."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["passed", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str  # what was found
    fix: str | None = None  # what to do about a warning or a failure
