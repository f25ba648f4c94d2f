"""Failures that a user can act on. The command line prints these without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")

# Control codes, line separators, overrides of the writing direction, and the stand-ins for undecodable bytes.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class VidcapError(Exception):
    """A failure whose message gives the cause and the fix."""


class ClipError(VidcapError):
    """One clip cannot be used; the others go on."""


class TransientError(ClipError):
    """A clip's file was out of reach, or its worker was lost. Its content may be fine, so this is never stored."""


def stop_if_transient(failures: Iterable[tuple[object, ClipError]]) -> None:
    """For a stage whose output is kept, and so must not lack a clip by chance. Each failure comes with its file."""
    if lines := [f"{file}: {error}" for file, error in failures if isinstance(error, TransientError)]:
        raise VidcapError(
            f"These videos could not be read just now: {some(lines)}\n"
            "Check that the files are there and that memory is free, and give the same command: finished work is kept."
        )


def unless_failed(outcome: T | ClipError) -> T:
    if isinstance(outcome, ClipError):
        raise outcome
    return outcome


def without_secrets(text: str) -> str:
    """Text that may be stored: its URLs lose their users, passwords and query strings, which may be signatures."""
    return re.sub(r"(://)(?:[^/?\s]*@)?([^?\s]*)(?:\?[^\s\"']*)?", r"\1\2", text)


def printable(text: object) -> str:
    """Users' text on one line, with its control characters made visible so that none of them acts on a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def shown(message: str) -> str:
    """A message of any number of lines, as it may be printed or logged."""
    return "\n".join(map(printable, without_secrets(message).split("\n")))


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return printable(", ".join(listed[:limit])) + more


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a wrong one."""
    choices = sorted(valid)
    close = get_close_matches(name, choices, n=1, cutoff=0)
    return f"Did you mean '{close[0]}'? Valid here: {', '.join(choices)}." if close else "None is defined."
