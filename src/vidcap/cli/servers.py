"""`vidcap ui` and `vidcap serve`."""

import os
import socket
import sys
import time
from pathlib import Path

import click

from vidcap.cli.options import experiment_option, model_option, name_option, workspace_option
from vidcap.errors import VidcapError, some, without_secrets
from vidcap.processes import child
from vidcap.progress import say
from vidcap.settings.sections import PRETRAINED

_host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")


def _listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


@click.command()
@_host_option
@click.option("--port", default=5000, show_default=True)
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser, if there is one.")
@experiment_option
@workspace_option
def ui(host: str, port: int, browser: bool, experiment: str, workspace: Path) -> None:
    """Open the MLflow UI at the experiment's runs, the best first, with the settings that differ."""
    import webbrowser

    from vidcap.tracking.store import artifact_location, connected
    from vidcap.tracking.view import runs_page

    with connected(workspace) as client:
        found, uri = client.get_experiment_by_name(experiment), client.tracking_uri
        if found is None:
            names = some(each.name for each in client.search_experiments() if each.experiment_id != "0")
            raise VidcapError(f"There is no experiment '{experiment}'. Give --experiment one of: {names}.")
        address = runs_page(client, found.experiment_id)

    def show(server: str) -> None:
        click.echo(page := server.rstrip("/") + address)
        if browser and sys.stdout.isatty():
            webbrowser.open(page)

    if (artifacts := artifact_location(workspace)) is None:  # the store is a server, with a UI of its own
        show(without_secrets(uri))
        return
    socket.create_server((host, port)).close()  # fails now, with the cause, if the port is taken
    arguments = ["--default-artifact-root", artifacts, "--no-serve-artifacts", "--host", host, "--port", str(port)]
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", *arguments]
    with child([*command, "--uvicorn-opts", "--log-level warning"], env=environment, stdout=sys.stderr) as server:
        while server.poll() is None and not _listening(host, port):
            time.sleep(0.2)
        if server.returncode is None:
            show(f"http://{host}:{port}")
            say("Ctrl-C stops the server.")
        server.wait()
    if server.returncode > 0:
        raise VidcapError("The MLflow server stopped; see above.")


@click.command()
@model_option
@_host_option
@click.option("--port", default=8000, show_default=True)
@click.option(
    "--max-upload-mib", type=click.FloatRange(0, min_open=True), help="The limit on a request.  [default: 256]"
)
@click.option("--follow", is_flag=True, help="Change to the new version whenever the alias in --model moves.")
@click.option(
    "--poll-seconds", type=click.FloatRange(0.1), default=10, show_default=True, help="How often --follow looks."
)
@name_option
@workspace_option
def serve(
    model: str,
    host: str,
    port: int,
    max_upload_mib: float | None,
    follow: bool,
    poll_seconds: float,
    model_name: str,
    workspace: Path,
) -> None:
    """Caption videos over HTTP: POST their bytes to /caption. Without --follow, the version never changes."""
    import uvicorn

    from vidcap.api import Captioner
    from vidcap.serving.app import STOP_SECONDS, create_app
    from vidcap.serving.following import Follower
    from vidcap.tracking.locate import registered_as
    from vidcap.uploads import max_upload_bytes

    served: Captioner | Follower
    if not follow:
        served = Captioner.load(model, workspace, model_name)
        what = f"Serving {model if served.version is None else f'version {served.version}'}"
    elif model != PRETRAINED and (registered := registered_as(model, model_name)):
        served, what = Follower(workspace, *registered, poll_seconds), f"Following {model}"
    else:
        raise VidcapError(f"--follow needs an alias, such as --model champion, and '{model}' is none.")
    app = create_app(served, int(max_upload_mib * 2**20) if max_upload_mib else max_upload_bytes())
    say(f"{what}. Try: curl --data-binary @clip.mp4 http://{host}:{port}/caption")
    uvicorn.run(app, host=host, port=port, log_level="warning", timeout_graceful_shutdown=STOP_SECONDS)


COMMANDS = (ui, serve)
