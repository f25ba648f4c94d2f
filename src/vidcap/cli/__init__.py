"""The `vidcap` command. Commands import what they need when they run, so that `--help` is quick."""

import errno
import os
import sys
from typing import Any

import click

from vidcap.cli import caption, cluster, data, doctor, features, registry, run, servers, sweep
from vidcap.cli.options import emit
from vidcap.errors import VidcapError, shown
from vidcap.hardware import tune_process


def _explained(error: Exception) -> str:
    if isinstance(error, VidcapError):
        return str(error)
    # By their words, because safetensors and SQLite report these without an errno.
    full = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
    if any(words in str(error) for words in (*full, "disk is full")):
        return f"The disk is full ({error}). Free some space and give the same command: finished work is kept."
    if isinstance(error, OSError):
        return str(error)
    return (
        f"{type(error).__name__}: {error}\n"
        "This is a fault in vidcap or its environment. VIDCAP_DEBUG=1 shows where it happened."
    )


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        as_json = "--json" in context.args
        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("VIDCAP_DEBUG"):
                raise
            message = shown(_explained(error))
        if context.invoked_subcommand == "stage" and run.hand_over(message):
            sys.exit(1)
        if as_json:
            emit({"error": message})
        raise click.ClickException(message)


@click.group(cls=_Commands)
@click.version_option(package_name="vidcap")
def main() -> None:
    """Turn captioned videos into a registered model that captions new ones. Start with: vidcap run --demo"""
    tune_process()


for _module in (run, sweep, data, caption, features, registry, servers, cluster, doctor):
    for _command in _module.COMMANDS:
        _command.short_help = _command.get_short_help_str(limit=200)  # so that --help wraps it, and does not cut it
        main.add_command(_command)
