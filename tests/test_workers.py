import os
import signal
import threading
import time
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

from vidcap.data import workers
from vidcap.errors import ClipError, VidcapError


def act(task):
    if task == "die":
        os.abort()
    if task == "hang":
        time.sleep(600)
    if task == "bad":
        raise ClipError("a bad clip")
    if isinstance(task, Path) and not task.exists():
        task.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return task


def count(limit):
    yield from range(limit)


def test_a_worker_that_dies_or_hangs_costs_one_clip(monkeypatch):
    assert list(workers.results(act, [0, 0])) == [0, 0]
    monkeypatch.setattr(workers, "DEADLINE_SECONDS", 6)
    outcomes = list(workers.results(act, [1, "die", 2, "hang", 3, "bad", 4]))
    assert outcomes[::2] == [1, 2, 3, 4]
    assert [str(error) for error in outcomes[1::2]] == [
        "its worker process died (Aborted)",
        "decoding made no progress for 6 seconds",
        "a bad clip",
    ]


def test_a_worker_lost_by_chance_costs_nothing(tmp_path):
    tasks = [1, tmp_path / "dies once", 2]
    assert dict(workers.with_retry(partial(workers.results, act), tasks)) == dict(enumerate(tasks))


@pytest.mark.parametrize(
    ("function", "task", "cause"),
    [(abs, "text", "TypeError: bad operand"), (os._exit, 3, "exited with status 3"), (act, "die", "5 clips in a row")],
)
def test_a_fault_that_is_not_a_clips_stops_the_job(function, task, cause):
    before = set(threading.enumerate())
    with pytest.raises(VidcapError, match=f"(?s){cause}.*fault in vidcap or its environment") as raised:
        list(workers.with_retry(partial(workers.results, function), [task] * 50))
    assert not isinstance(raised.value, ClipError)
    assert not [thread for thread in set(threading.enumerate()) - before if thread.is_alive()]


def test_an_abandoned_stream_does_not_leak_into_the_next():
    firsts = [next(iter(stream)) for stream in workers.streams(count, [10**9] * 3)]
    assert firsts == [0, 0, 0]
    assert [list(stream) for stream in workers.streams(count, [3, 0, 50])] == [[0, 1, 2], [], list(range(50))]


def test_arrays_of_any_layout_cross_whole_and_writable():
    whole = np.random.default_rng(0).random((700, 900))
    arrays = [whole, whole.T, whole[::3, ::2], whole[:0], np.arange(3, dtype=np.uint8)]
    ((*crossed,),) = workers.results(tuple, [arrays])
    assert all(np.array_equal(*pair) and pair[0].flags.writeable for pair in zip(crossed, arrays, strict=True))


def test_workers_run_this_vidcap_though_another_is_first_on_the_path(tmp_path, monkeypatch):
    """As after MLflow has loaded a model of another release."""
    (tmp_path / "vidcap").mkdir()
    (tmp_path / "vidcap" / "__init__.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(workers, "_idle", SimpleQueue())
    assert list(workers.results(abs, [-1])) == [1]
    workers._idle.get().stop()
