"""A server that follows an alias."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from threading import Event

import httpx
from support import COMMAND, ROOT, invoke, serving, wait_until

from vidcap.tracking.downloads import downloaded, release
from vidcap.tracking.locate import BUNDLE

REQUEST = {"inputs": [{"who": [[1.0] + [0.0] * 7], "what": [[1.0] + [0.0] * 5]}]}


def test_it_waits_for_a_champion_follows_it_under_load_and_outlives_a_broken_version(models, tmp_path):
    models.create()
    for number, stored in enumerate(("format2", "format3", "format3"), 1):
        shutil.copytree(ROOT / "tests/stored" / stored / "model", tmp_path / str(number) / BUNDLE)
        models.client.create_model_version(models.name, (tmp_path / str(number)).as_uri())
    (lazily_read := tmp_path / "3" / BUNDLE / "memory.safetensors").rename(aside := tmp_path / "aside")
    options = ["--follow", "--poll-seconds", 0.2, "--name", models.name, "--workspace", models.workspace]
    replies, done, log = [[], [], []], Event(), tmp_path / "log"

    def load(own):
        with httpx.Client(base_url=url, timeout=120) as client:
            while not done.is_set():
                own.append(client.post("/invocations", json=REQUEST).raise_for_status().json()["predictions"][0])

    def change_to(version):
        models.set_alias("champion", version)
        wait_until(lambda: all(own and own[-1]["version"] == version for own in replies), 60)

    with log.open("w") as file, serving([*COMMAND, "serve", *options], "/live", stderr=file) as url:
        wait_until(lambda: "has no champion" in log.read_text())
        assert httpx.get(url + "/health").status_code == httpx.post(url + "/caption").status_code == 503
        models.set_alias("champion", 1)
        wait_until(lambda: httpx.get(url + "/health").is_success)
        with ThreadPoolExecutor(len(replies)) as pool:
            clients = [pool.submit(load, own) for own in replies]
            try:
                for version in (1, 2, 1):
                    change_to(version)
                models.set_alias("champion", 3)
                wait_until(lambda: "Still serving version 1: version 3 does not load" in log.read_text(), 60)
                assert httpx.get(url + "/version").json() == {"version": 1}
                aside.rename(lazily_read)
                change_to(3)
            finally:
                done.set()
                for client in clients:
                    client.result()
    for own in replies:
        assert all(row["caption"] for row in own)
        assert [version for version, _ in groupby(row["version"] for row in own)] == [1, 2, 1, 3]


def test_only_an_alias_can_be_followed():
    for model in ("pretrained", "./folder"):
        assert "--follow needs an alias" in invoke("serve", "--follow", "--model", model, status=1).stderr


def test_versions_that_are_no_longer_served_do_not_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    served = downloaded("served", lambda folder: None)
    for key in "abcdef":
        release(downloaded(key, lambda folder: None) / "model")
    assert served.exists() and len(list(served.parent.iterdir())) == 4
