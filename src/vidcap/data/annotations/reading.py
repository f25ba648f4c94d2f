"""What the user says about caption files: `--captions SPLIT=FILE`, `--column`, `--where` and `--pool`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vidcap.data.annotations.names import SPLITS, plain, split_name
from vidcap.errors import VidcapError, nearest

ROLES = ("id", "caption", "split", "category", "start", "end")


@dataclass(frozen=True, kw_only=True)
class Reading:
    splits: tuple[str, ...] = ()  # for each caption file, the split that it was given as, or ""
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by role; no name means that none plays it
    where: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column, the values of the rows to keep
    pool: bool = False


def parse_options(
    captions: Sequence[str | Path], columns: Sequence[str] = (), where: Sequence[str] = (), pool: bool = False
) -> tuple[tuple[str, ...], Reading]:
    """The caption files without their `SPLIT=`, and how to read them."""
    sources = [_source(str(option)) for option in captions]
    roles = _grouped(columns, "--column takes ROLE=NAME, such as caption=description")
    for role, names in roles.items():
        if role not in ROLES:
            raise VidcapError(f"--column knows no role '{role}'. {nearest(role, ROLES)}")
        if len(names) > 1 and role != "caption":
            raise VidcapError(f"--column names {len(names)} columns for '{role}'. Only 'caption' may have several.")
    reading = Reading(
        splits=tuple(split for split, _ in sources),
        columns={role: tuple(filter(None, names)) for role, names in roles.items()},
        where=_grouped(where, "--where takes COLUMN=VALUE, such as Language=English"),
        pool=pool,
    )
    return tuple(path for _, path in sources), reading


def typed(option: str, key: str, value: object) -> str:
    """An option as a user would type it in a shell."""
    return f"--{option} {shlex.quote(f'{key}={value}')}"


def _source(option: str) -> tuple[str, str]:
    """A path may hold `=` too, so only a split's name counts as a prefix."""
    prefix, _, path = option.partition("=")
    if path and split_name(prefix) in SPLITS and not Path(option).exists():
        return split_name(prefix), str(Path(path).expanduser()) if path.startswith("~/") else path
    if path and prefix.isalpha() and Path(path).exists() and not Path(option).exists():
        raise VidcapError(f"--captions knows no split '{prefix}'. {nearest(prefix, SPLITS)}")
    return "", option


def _grouped(options: Sequence[str], usage: str) -> dict[str, tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = {}
    for option in options:
        key, equals, value = (part.strip() for part in option.partition("="))
        if not (equals and plain(key)) or key.endswith(("!", "<", ">")):
            raise VidcapError(f"{usage}, not '{option}'.")
        groups[key.lower()] = (*groups.get(key.lower(), ()), value)
    return groups
