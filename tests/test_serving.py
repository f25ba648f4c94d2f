import base64
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support import COMMAND, serving

CAPTION = "a blue triangle moves left"


@pytest.fixture(scope="module")
def video(tiny_run):
    return (tiny_run.workspace / "demo/unseen.mp4").read_bytes()


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    return os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path_factory.mktemp("empty"))}


@pytest.fixture(scope="module")
def ours(tiny_run, offline):
    with serving([*COMMAND, "serve", "--workspace", tiny_run.workspace, "--max-upload-mib", 1], env=offline) as url:
        yield url


@pytest.fixture(scope="module")
def mlflows(tiny_run, offline, tmp_path_factory):
    """Serves a copy of the registered model, so nothing else of the workspace can be used."""
    (model,) = (tiny_run.workspace / "mlartifacts").glob("*/artifacts/model")
    copy = shutil.copytree(model, tmp_path_factory.mktemp("served") / "model")
    environment = offline | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}  # noqa: PTH120
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", copy, "--env-manager", "local"]
    with serving(command, env=environment, cwd=copy.parent) as url:
        yield url


def post(url, **options):
    return httpx.post(url, timeout=300, **options)


def encoded(content):
    return base64.b64encode(content).decode()


@pytest.mark.parametrize("server", ["ours", "mlflows"])
def test_a_bad_row_fails_alone_and_no_request_names_a_path_or_url(request, server, video, tiny_run):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        link, path = f"http://127.0.0.1:{bait.getsockname()[1]}/a.ts", str(tiny_run.workspace / "demo/unseen.mp4")
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{link}\n#EXT-X-ENDLIST\n"
        contents = [video, video[:600], b"", path.encode(), link.encode(), playlist.encode(), video]
        rows = [{"video": encoded(content)} for content in contents]
        reply = post(request.getfixturevalue(server) + "/invocations", json={"dataframe_records": rows})
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    answers = reply.json()["predictions"]
    assert answers[0] == answers[-1] == {"caption": CAPTION, "error": None, "version": 1}
    assert all(answer["error"] and answer["caption"] is None for answer in answers[1:-1])


def test_raw_and_multipart_uploads_and_concurrent_clients(ours, video):
    assert httpx.get(ours + "/version").json() == {"version": 1}
    files = [("video", ("../../a.mp4", video)), ("video", ("b.mp4", b"junk"))]
    assert [row["caption"] for row in post(ours + "/caption", files=files).json()["predictions"]] == [CAPTION, None]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda body: post(ours + "/caption", content=body).json()["predictions"], [video, b"x"] * 4)
        assert [row["caption"] for (row,) in replies] == [CAPTION, None] * 4


def test_a_large_or_malformed_request_is_refused(ours):
    assert post(ours + "/caption", content=bytes(2**20 + 1)).status_code == 413
    assert post(ours + "/caption", content=iter([bytes(2**19)] * 3)).status_code == 413  # with no stated length
    for body in (b"[", b"[]", b'{"dataframe_records": 3}', b'{"inputs": ["/etc/passwd"]}'):
        assert post(ours + "/invocations", content=body).status_code == 400
