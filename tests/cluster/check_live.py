"""The pipeline and the model's server on a real cluster. `make test-live HOST=...` runs this.

Runs that do not depend on each other go side by side, since most of a run's time is spent waiting for pods.
"""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from types import SimpleNamespace

import pytest
from live import Live, until

from vidcap.pipelines import submission, watching
from vidcap.pipelines.training import compile_pipeline
from vidcap.settings.schema import flatten

TOLERANCE = float(os.environ.get("VIDCAP_LIVE_TOLERANCE") or 0)  # for a cluster whose hardware is not this machine's
SEED = random.randrange(2**30)  # new, so that no checkpoint on the volume spares the training
CLEARED = {"steps", "promote"}
WRONG_IMAGE = "localhost/vidcap-no-such-image:1"

# Four clients, each with one connection that it keeps. They stop by themselves.
LOAD = """
import http.client, json, os, sys, threading, time
video, end = open(sys.argv[2], "rb").read(), time.monotonic() + 900
def client():
    connection = http.client.HTTPConnection(sys.argv[1], 8000, timeout=120)
    while time.monotonic() < end:
        started = time.monotonic()
        try:
            connection.request("POST", "/caption", video)
            (row,) = json.load(connection.getresponse())["predictions"]
        except Exception as error:
            row = {"error": repr(error), "version": None}
            connection.close()
            time.sleep(1)
        os.write(1, (json.dumps(row | {"seconds": time.monotonic() - started}) + "\\n").encode())
for _ in range(4):
    threading.Thread(target=client).start()
"""


def demo_options(seed):
    return ["--demo", "--set", f"seed={seed}"]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Live(tmp_path_factory.mktemp("live")).connected() as live:
        print(f"KFP {live.kfp.release}; experiment {live.prefix}; seed {SEED}")
        yield live


@pytest.fixture(scope="module")
def demo(live):
    local = live.vidcap("run", *demo_options(SEED), "--workspace", live.folder / "workspace")
    done = live.submit("model", *demo_options(SEED), "--shards", 2, "--wait").done()
    assert done.status == 0, done.log
    return SimpleNamespace(run_id=done.result["run_id"], log=done.log, local=local.done().result)


def the_run(live, run_id):
    (run,) = live.mlflow_runs(run_id)
    return run


def training_pod(live, command):
    """A generator's pod, once it has begun to train. The runs that use this train for long enough to be caught."""

    def find():
        running = (pod for pod in live.pods(run_id, "generator") if pod["status"]["phase"] == "Running")
        names = (pod["metadata"]["name"] for pod in running)
        return next((name for name in names if "epoch" in live.kubectl("logs", name, "-c", "main", check=False)), None)

    run_id = command.run_id
    return command.until(find)


def long_training(seed):
    return [*demo_options(seed), "--set", "training.max_epochs=100", "--set", "training.patience=100", "--wait"]


def lose_a_pod(live):
    command = live.submit("model", *long_training(SEED + 1))
    live.kubectl("delete", "pod", training_pod(live, command))
    return command.done()


def terminate_and_retry(live):
    command = live.submit("retried", *long_training(SEED + 2))
    run_id, runs = command.run_id, live.kfp.runs
    training_pod(live, command)
    live.kfp.call(runs.run_service_terminate_run, run_id)
    stopped = SimpleNamespace(
        done=command.done(), run=the_run(live, run_id), left=live.left_on_volume(run_id), added=live.versions("retried")
    )
    live.kfp.call(runs.run_service_retry_run, run_id)
    until(lambda: the_run(live, run_id).info.status == "RUNNING", 600)
    return SimpleNamespace(run_id=run_id, stopped=stopped, ended=watching.wait(live.kfp, run_id))


def tick_once(live):
    """Schedule twice, the second time for a minute that is about to come."""
    service = live.kfp.schedules
    made = []
    try:
        for ahead in (timedelta(days=100), timedelta(seconds=100)):
            cron = f"{datetime.now(UTC) + ahead:%-M %-H %-d %-m} *"
            done = live.submit("scheduled", *demo_options(SEED), "--schedule", cron, max_parallel_pods=1).done()
            made.append(done.result["recurring_run_id"])
        schedule = live.kfp.call(service.recurring_run_service_get_recurring_run, made[-1])
        where = {"namespace": live.kfp.namespace, "experiment_id": schedule.experiment_id, "page_size": 100}
        listed = live.kfp.call(service.recurring_run_service_list_recurring_runs, **where).recurring_runs

        def ticks():
            runs = live.kfp.call(live.kfp.runs.run_service_list_runs, **where).runs or ()
            return [run.run_id for run in runs if run.recurring_run_id in made]

        ended = watching.wait(live.kfp, until(ticks, 600, pause=10)[0])
        (run_id,) = ticks()
        return SimpleNamespace(made=made, listed=listed, ended=ended, run_id=run_id, pods=live.pods(run_id, ""))
    finally:
        for each in made[-1:]:
            live.kfp.call(service.recurring_run_service_delete_recurring_run, each)


@pytest.fixture(scope="module")
def scenarios(live, demo):
    pool = ThreadPoolExecutor(3)
    yield {scenario: pool.submit(scenario, live) for scenario in (lose_a_pod, terminate_and_retry, tick_once)}
    pool.shutdown(wait=False)


def test_the_doctor_passes_the_cluster(live):
    done = live.on_kfp("doctor").done()
    outcomes = {check["name"]: check["outcome"] for check in done.result["checks"]}
    assert done.status == 0, done.result
    assert {outcomes[name] for name in ("account", "image", "volume", "Secrets", "MLflow")} == {"passed"}


def test_the_demo_in_two_shards_ends_with_a_champion_and_the_scores_of_a_local_run(live, demo):
    assert "shard[0]: succeeded" in demo.log and "shard[1]: succeeded" in demo.log
    run = the_run(live, demo.run_id)
    champion = live.mlflow.get_model_version_by_alias(live.name("model"), "champion")
    assert (run.info.status, champion.run_id) == ("FINISHED", run.info.run_id)
    with open(live.mlflow.download_artifacts(run.info.run_id, "scores.json", str(live.folder))) as file:  # noqa: PTH123
        scores = {split: systems for split, systems in json.load(file).items() if split in demo.local["scores"]}
    local = {key: value for key, value in flatten(demo.local["scores"]).items() if value is not None}
    print(f"{len(local)} scores; test ensemble: {scores['test']['ensemble']}")
    assert local["test.ensemble.CIDEr"] > 1
    assert {key: flatten(scores)[key] for key in local} == pytest.approx(local, rel=TOLERANCE, abs=0)
    assert live.left_on_volume(demo.run_id) == CLEARED


def test_a_wrong_image_ends_the_run_with_the_reason(live, scenarios):
    command = live.submit("none", "--demo", "--image", WRONG_IMAGE, "--wait", pods={"begin": {"deadline": "60s"}})
    done = command.done()
    assert (done.status, done.result["state"]) == (1, "FAILED")
    assert WRONG_IMAGE in done.log.rpartition("Error: begin failed")[2]
    assert not live.mlflow_runs(done.result["run_id"])


def test_bad_data_ends_the_run_with_the_reason(live, scenarios):
    folder = f"{live.settings.mount}/{live.prefix}"
    write = "import os, sys; os.mkdir(sys.argv[1]); print('colour,size\\n1,2', file=open(sys.argv[1] + '/a.csv', 'w'))"
    live.python(write, folder)
    try:
        done = live.submit("none", "--videos", folder, "--captions", f"{folder}/a.csv", "--recipe", "quick", "--wait")
        done = done.done()
    finally:
        live.python("import shutil, sys; shutil.rmtree(sys.argv[1])", folder)
    run = the_run(live, done.result["run_id"])
    assert (done.status, done.result["state"], run.info.status) == (1, "FAILED", "FAILED")
    for reason in (done.log.rpartition("\nError: ")[2], run.data.tags["vidcap.failure"]):
        assert reason.startswith("validate failed") and f"{folder}/a.csv" in reason


def test_a_wrong_field_of_the_form_is_named(live, scenarios):
    """A run as the UI starts it, with no `job`."""
    pipeline = compile_pipeline(submission.fitted(live.settings, live.kfp))
    form = {"recipe": "quickk", "seed": 3, "name": live.name("none")}
    launch = submission.Launch(pipeline, live.prefix, "form", live.settings.service_account, form)
    ended = watching.wait(live.kfp, submission.start(live.kfp, launch)["run_id"])
    assert ended["state"] == "FAILED" and "Did you mean 'quick'" in ended["reason"]


def test_a_pod_deleted_during_training_is_retried_and_the_run_adds_one_version(live, scenarios):
    done = scenarios[lose_a_pod].result()
    assert done.status == 0, done.log
    assert "(attempt 2): succeeded" in done.log
    run, versions = the_run(live, done.result["run_id"]), live.versions("model")
    assert (run.info.status, sorted(versions), versions[2].run_id) == ("FINISHED", [1, 2], run.info.run_id)


def test_terminate_kills_the_mlflow_run_and_keeps_the_work(scenarios):
    stopped = scenarios[terminate_and_retry].result().stopped
    assert (stopped.done.status, stopped.done.result["state"], stopped.run.info.status) == (1, "CANCELED", "KILLED")
    assert "vidcap.failure" not in stopped.run.data.tags
    assert {"extract", "corpus"} <= stopped.left and not stopped.added


def test_a_retried_run_ends_like_an_unbroken_one(live, scenarios):
    retried = scenarios[terminate_and_retry].result()
    run = the_run(live, retried.run_id)
    assert (retried.ended, run.info.status) == ({"state": "SUCCEEDED"}, "FINISHED")
    assert "vidcap.failure" not in run.data.tags
    assert [version.run_id for version in live.versions("retried").values()] == [run.info.run_id]
    assert live.left_on_volume(retried.run_id) == CLEARED


def test_a_schedule_made_twice_is_one_and_its_tick_is_a_whole_run(live, scenarios):
    tick = scenarios[tick_once].result()
    assert [each.recurring_run_id for each in tick.listed] == tick.made[-1:]
    run = the_run(live, tick.run_id)
    assert (tick.ended, run.info.status) == ({"state": "SUCCEEDED"}, "FINISHED")
    assert [version.run_id for version in live.versions("scheduled").values()] == [run.info.run_id]
    assert live.left_on_volume(tick.run_id) == CLEARED


def test_the_limit_on_parallel_pods_holds(scenarios):
    pods = scenarios[tick_once].result().pods
    ends = [
        max(each["state"]["terminated"]["finishedAt"] for each in pod["status"]["containerStatuses"]) for pod in pods
    ]
    spans = [(pod["metadata"]["creationTimestamp"], end) for pod, end in zip(pods, ends, strict=True)]
    assert len(spans) > 15 and all(first[1] <= second[0] for first, second in pairwise(spans))


def test_the_served_model_follows_a_promotion_and_a_rollback_under_load(live, scenarios):
    scenarios[lose_a_pod].result()
    name = live.serve("model")
    live.kubectl("rollout", "status", f"deployment/{name}", "--timeout=600s")
    first = int(live.mlflow.get_model_version_by_alias(name, "champion").version)
    pod = live.start_python(LOAD, name, f"{live.settings.mount}/demo/unseen.mp4", labels={"vidcap-client": "true"})

    def replies():
        return [json.loads(line) for line in live.kubectl("logs", pod, check=False).splitlines()]

    def settles_on(version):
        until(lambda: [row["version"] for row in replies()[-40:]] == [version] * 40, 240)

    settles_on(first)
    assert (
        live.vidcap("promote", 3 - first, "--force", "--reason", "a test", "--name", name, mlflow=True).done().status
        == 0
    )
    settles_on(3 - first)
    assert live.vidcap("rollback", "--name", name, mlflow=True).done().status == 0
    settles_on(first)
    rows = replies()
    print(f"{len(rows)} requests, the slowest in {max(row['seconds'] for row in rows):.1f} s")
    assert all(row["error"] is None and row["caption"] for row in rows)
    assert [version for version, _ in groupby(row["version"] for row in rows)] == [first, 3 - first, first]
    (server,) = live.get("pods", f"--selector=app.kubernetes.io/instance={name}")["items"]
    assert server["status"]["containerStatuses"][0]["restartCount"] == 0
