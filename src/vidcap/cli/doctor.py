"""`vidcap doctor`: find what would stop a long run, before it starts."""

import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from vidcap.checks import Check
from vidcap.cli.cluster import cluster_options, load_settings, server_options
from vidcap.cli.options import emit, json_option
from vidcap.errors import VidcapError, shown, some

_COLOURS = {"passed": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@server_options(required=False)
@cluster_options
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="How long a cluster may take to find nodes and pull the image.",
)
@json_option
def doctor(
    host: str | None,
    namespace: str | None,
    token: str | None,
    settings: Path | None,
    image: str | None,
    timeout: int,
    as_json: bool,
) -> None:
    """Check this machine or, with --host, a cluster, and give the fix for each failure."""
    if host is None:
        if settings or image or namespace:
            raise VidcapError("Name the cluster to check: --host URL --cluster FILE.")
        from vidcap.self_check import check_machine

        return _report(list(check_machine()), as_json)
    from vidcap.pipelines.client import Client
    from vidcap.pipelines.doctor import check_cluster

    _report(check_cluster(Client(host, token, namespace), load_settings(settings, image=image), timeout), as_json)


def _report(checks: list[Check], as_json: bool) -> None:
    failed = [check.name for check in checks if check.outcome == "failed"]
    if as_json:
        emit({"ok": not failed, "checks": [asdict(check) for check in checks]})
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            head = f"{check.outcome:7}  {check.name:{width}}  "
            text = shown(check.detail + (f"\nFix: {check.fix}" if check.fix else ""))
            click.echo(click.style(head, _COLOURS[check.outcome]) + textwrap.indent(text, " " * len(head)).lstrip())
    if failed:
        raise click.ClickException(f"These checks failed: {some(failed, len(failed))}.")


COMMANDS = (doctor,)
