"""vidcap as users install it, into a new environment outside the checkout. `make test-install` runs this."""

import json
import os
import shutil
import subprocess
import sys

import httpx
import pytest
from support import ROOT, serving

UV = [sys.executable, "-m", "uv"]


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_vidcap_trains_compiles_and_serves(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    package = f"vidcap @ git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(*UV, "build", "--quiet", "--out-dir", "dist", "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
        shutil.rmtree("clone")
    run(*UV, "venv", "--quiet", "--python", os.environ.get("VIDCAP_TEST_PYTHON", sys.executable), "env")
    # The dependencies are named too, since uv takes the oldest versions only of what it is given directly.
    resolve = os.environ.get("VIDCAP_RESOLVE", "")
    direct = ["--requirements", ROOT / "pyproject.toml"] if "lowest" in resolve else []
    wanted = [package, *direct, *resolve.split()]
    run(*UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", "env/bin/python", *wanted)
    vidcap = tmp_path / "env/bin/vidcap"

    assert json.loads(run(vidcap, "run", "--demo", "--json"))["promoted"]
    run(vidcap, "compile", "--demo", "--out", "pipeline.yaml")
    assert "deploymentSpec" in (tmp_path / "pipeline.yaml").read_text()

    shutil.copyfile("workspace/demo/unseen.mp4", "clip.mp4")
    for cache in ("state", "outputs", ".dvc", "demo"):
        shutil.rmtree(f"workspace/{cache}")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    (row,) = json.loads(run(vidcap, "caption", "clip.mp4", "--json", env=offline))
    assert row["caption"] == "a blue triangle moves left"
    with serving([vidcap, "serve"], env=offline) as url:
        reply = httpx.post(f"{url}/caption", content=(tmp_path / "clip.mp4").read_bytes(), timeout=120)
    assert reply.json()["predictions"][0]["caption"] == row["caption"]
