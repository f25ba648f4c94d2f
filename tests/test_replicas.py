"""Dividing work between processes, as between GPUs."""

import os
import signal
import time
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from support import write_video

from vidcap import hardware, replicas
from vidcap.data.video import Clip
from vidcap.errors import ClipError, VidcapError
from vidcap.features.cache import ClipCache
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames
from vidcap.storage import file_hash


@pytest.fixture(autouse=True)
def _two_replicas(monkeypatch):
    monkeypatch.setenv(replicas.REPLICAS, "2")
    monkeypatch.setattr(replicas, "LEAST_EACH", 2)


def with_process(items):
    return ((at, (item, os.getpid())) for at, item in reversed(list(enumerate(items))))


def test_each_item_is_done_once_and_a_group_stays_in_one_process():
    words = ["ant", "bee", "ape", "cat", "bat", "cow", "dog"]
    results = sorted(replicas.divided(with_process, words, lambda word: word[0]))
    assert [(at, word) for at, (word, _) in results] == list(enumerate(words))
    assert len({(word[0], process) for _, (word, process) in results}) == 4
    assert len({process for _, (_, process) in results} - {os.getpid()}) == 2
    assert {process for _, (_, process) in replicas.divided(with_process, words[:3], str)} == {os.getpid()}


def misbehaving(how):
    yield os.getpid()
    if how == "waits":
        time.sleep(600)
    time.sleep(1)
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    raise VidcapError("Its own message.")


@pytest.mark.parametrize(("how", "message"), [("dies", "died"), ("refuses", "Its own message")])
def test_one_failure_stops_them_all(how, message):
    processes = []
    with pytest.raises(VidcapError, match=message):
        for _, process in replicas.run([partial(misbehaving, "waits"), partial(misbehaving, how)]):
            processes.append(process)
    assert processes and not any(map(psutil.pid_exists, processes))


def visible():
    yield os.environ["CUDA_VISIBLE_DEVICES"], replicas.count()


def test_each_replica_sees_one_of_the_gpus_that_were_given(monkeypatch):
    monkeypatch.delenv(replicas.REPLICAS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab,2")
    monkeypatch.setattr(hardware, "has_cuda", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert sorted(replicas.run([visible] * replicas.count())) == [(0, ("5", 1)), (1, ("GPU-ab", 1)), (2, ("2", 1))]


def test_two_processes_caption_as_one_does(captioner, tiny_run, monkeypatch):
    videos = [*sorted((tiny_run.workspace / "demo" / "videos").iterdir())[:5], tiny_run.workspace / "absent.mp4"]
    with monkeypatch.context() as patch:
        patch.setattr(captioner, "ensemble", None)  # so it cannot run in this process
        *divided, error = captioner.explain(videos)
    monkeypatch.setenv(replicas.REPLICAS, "1")
    assert divided == list(captioner.explain(videos[:-1])) and isinstance(error, ClipError)


def test_two_processes_extract_what_one_does(tmp_path, monkeypatch):
    feature = Frames(backbone="timm/resnet18.a1_in1k", frames=2)
    group = {"x": Extractor(feature, feature.find_assets(tmp_path, "float32"), precision="float32")}
    paths = [write_video(tmp_path / f"{at}.mp4", first=10 * at) for at in range(4)]
    (broken := tmp_path / "broken.mp4").write_text("not a video")
    clips, rows = {file_hash(path): Clip(path) for path in [broken, *paths]}, []
    for count in "12":
        monkeypatch.setenv(replicas.REPLICAS, count)
        cache = ClipCache(tmp_path / count)
        assert list(cache.fill(group, clips)) == [file_hash(broken)]
        rows.append([cache.get(group["x"].key, file_hash(path)) for path in paths])
    np.testing.assert_allclose(*rows, atol=1e-5)
