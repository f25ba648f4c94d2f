"""Failures that a user can act on. The command line prints these without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class VidcapError(Exception):
    """Its message gives the cause and the fix."""


class ClipError(VidcapError):
    """One clip cannot be used; the others go on."""


class TransientError(ClipError):
    """A clip's file was out of reach, or its worker was lost. Its content may be fine, so this is never stored."""


def without_secrets(text: str) -> str:
    """Text that may be stored or shown: its URLs lose their passwords and query strings, which may be signatures."""
    return re.sub(r"(://)(?:[^/@\s]*@)?([^?\s]*)(?:\?[^\s\"']*)?", r"\1\2", text)


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a wrong one."""
    choices = sorted(valid)
    close = get_close_matches(name, choices, n=1, cutoff=0)
    return f"Did you mean '{close[0]}'? Valid here: {', '.join(choices)}." if close else "None is defined."
