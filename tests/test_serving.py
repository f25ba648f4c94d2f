import asyncio
import base64
import io
import os
import select
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product

import av
import httpx
import pytest
from support import COMMAND, ROOT, listener, serving, wait_until, write_video

from vidcap import Captioner
from vidcap.serving.app import create_app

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
    assert 0 <= (confidence := answers[0]["confidence"]) <= 1
    assert answers[0] == answers[-1] == {"caption": CAPTION, "confidence": confidence, "error": None, "version": 1}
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


@pytest.mark.parametrize("server", ["ours", "mlflows"])
def test_both_servers_take_every_form_of_mlflows_request(request, server, video):
    text = encoded(video)
    forms = [{"inputs": [{"video": text}]}, {"inputs": {"video": [text]}}, {"instances": [{"video": text}]}]
    for body in (*forms, {"dataframe_split": {"columns": ["video"], "data": [[text]]}}):
        reply = post(request.getfixturevalue(server) + "/invocations", json=body)
        assert [row["caption"] for row in reply.json()["predictions"]] == [CAPTION], list(body)


def upload(url, content, length=None):
    """Send a request without waiting for its answer. With a greater `length`, the upload stalls."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=120)
    head = f"POST /caption HTTP/1.1\r\nHost: test\r\nContent-Length: {length or len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content)
    return connection


def test_stalled_uploads_hold_up_nobody_and_are_dropped(ours, video):
    with ExitStack() as stack:
        stalled = [stack.enter_context(upload(ours, b"x", 1000)) for _ in range(20)]
        assert post(ours + "/caption", content=video).json()["predictions"][0]["caption"] == CAPTION
        assert not select.select(stalled, [], [], 0)[0]  # so the answer did not wait for their deadline
        assert all(connection.recv(12) == b"HTTP/1.1 408" for connection in stalled)


def test_a_long_video_starves_nobody_and_its_work_ends_with_its_client(tiny_run, video, tmp_path):
    part = write_video(tmp_path / "part.ts", 600, size=(64, 64)).read_bytes()
    long = tmp_path / "long.mp4"
    with av.open(io.BytesIO(part)) as source, av.open(long, "w") as target:  # five hours, by repeating the packets
        stream, packets = target.add_stream_from_template(source.streams.video[0]), list(source.demux())[:-1]
        stamps = [(bytes(each), each.pts, each.dts, each.is_keyframe, each.time_base) for each in packets]
        for minute, (content, pts, dts, is_keyframe, tick) in product(range(300), stamps):
            packet, shift = av.Packet(content), round(60 * minute / tick)
            packet.pts, packet.dts, packet.time_base, packet.stream = pts + shift, dts + shift, tick, stream
            packet.is_keyframe = is_keyframe
            target.mux(packet)

    (spool := tmp_path / "spool").mkdir()
    with serving(
        [*COMMAND, "serve", "--workspace", tiny_run.workspace], env=os.environ | {"TMPDIR": str(spool)}
    ) as url:
        server = listener(url)

        def readers():
            return [each for each in server.children() if any("vidcap-upload" in f.path for f in each.open_files())]

        with upload(url, long.read_bytes()) as client:
            wait_until(lambda: any(each.cpu_times().user > 8 for each in readers()))
            assert [path.stat().st_size for path in spool.glob("vidcap-upload-*/*")] == [long.stat().st_size]
            assert post(url + "/caption", content=video).json()["predictions"][0]["caption"] == CAPTION
            assert not select.select([client], [], [], 0)[0]
            (reader,) = readers()
        wait_until(lambda: not reader.is_running() and not any(spool.glob("vidcap-upload-*")))

        with upload(url, b"x", 1000), upload(url, long.read_bytes()):
            wait_until(readers)
            server.send_signal(signal.SIGTERM)
            server.wait(40)


def test_a_row_that_breaks_the_model_fails_alone(tmp_path):
    captioner = Captioner.load(ROOT / "tests/stored/format1/model")
    explain = captioner.explain

    def breaking(videos, categories, features):
        if "fault" in categories:
            raise IndexError("a fault")
        return explain(videos, categories, features)

    captioner.explain = breaking
    good = {"who": [[1.0] + [0.0] * 7], "what": [[1.0] + [0.0] * 5]}
    requests = [[good, good | {"who": [[3e38] * 8]}], [good | {"category": "fault"}], [good]]

    async def send_together():
        transport = httpx.ASGITransport(create_app(captioner, 2**20))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await asyncio.gather(*(client.post("/invocations", json={"inputs": rows}) for rows in requests))

    mixed, faulty, clean = asyncio.run(send_together())
    first, second = mixed.json()["predictions"]
    assert first["caption"] and first == clean.json()["predictions"][0] and "past the limit" in second["error"]
    assert (faulty.status_code, faulty.json()) == (500, {"error": "IndexError: a fault"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_ui_stops_with_its_command(tiny_run, number):
    not_ignored = partial(signal.signal, number, signal.SIG_DFL)  # the tests may run under nohup
    with serving([*COMMAND, "ui", "--no-browser", "--workspace", tiny_run.workspace], preexec_fn=not_ignored) as url:
        command = listener(url)
        family = command.children(recursive=True)
        command.send_signal(number)
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
        assert family
