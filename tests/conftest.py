import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from support import SHARED, TINY, vidcap

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_stores():
    """Keep tests away from the stores that a developer's shell may name."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "VIDCAP_WORKSPACE", "VIDCAP_REMOTE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real clips in ../shared/data, which are not part of the project")
    return SHARED


@pytest.fixture
def java():
    if not shutil.which("java"):
        pytest.skip("METEOR needs Java")


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A folder with an empty MLflow store."""
    from vidcap.tracking.store import connected

    with connected(folder := tmp_path_factory.mktemp("registry"), create=True):
        return folder


@pytest.fixture
def models(store, request):
    from vidcap.tracking.registry import registry

    with registry(store, request.node.name) as opened:
        yield opened


@dataclass
class Run:
    workspace: Path
    result: dict
    log: str


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of the demo. Its folder's name would break any command or URL that did not quote it."""
    workspace = tmp_path_factory.mktemp("runs") / "my {work}$pace é"
    done = vidcap("run", "--demo", "--recipe", TINY, "--workspace", workspace, "--json")
    return Run(workspace, json.loads(done.stdout), done.stderr)


@pytest.fixture(scope="session")
def captioner(tiny_run):
    from vidcap import Captioner

    return Captioner.load("champion", tiny_run.workspace)
