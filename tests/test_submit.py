"""`vidcap submit` against a stand-in for Kubeflow Pipelines."""

import json
import socket

import pytest
from click.testing import CliRunner
from kubeflow import pod, stand_in, workflow

from vidcap.cli import main
from vidcap.components.launch import unpack

PULLING = 'ImagePullBackOff: Back-off pulling image "team/own:1"'
SHARD = "exit-handler-1(0).for-loop-1(0).iteration-iterations(1:1)(0).iteration-item(0).shard"


@pytest.fixture
def kubeflow(monkeypatch):
    with stand_in(monkeypatch) as server:
        yield server


def submit(host, *options, **variables):
    return CliRunner().invoke(main, ["submit", "--host", host, "--demo", "--json", *options], env=variables)


def test_a_run_starts_with_the_job_that_was_asked_for(kubeflow):
    result = submit(kubeflow.url, "--set", "seed=7", "--shards", "3", "--experiment", "trials", "--image", "team/own:1")
    url = f"{kubeflow.url}/#/runs/details/runs-0"
    assert json.loads(result.stdout) == {"run_id": "runs-0", "state": "PENDING", "url": url}
    (run,), (experiment,) = kubeflow.created["runs"], kubeflow.created["experiments"]
    form = run["runtime_config"]["parameters"]
    job = unpack(form.pop("job"))
    assert (job.recipe.seed, job.experiment, job.remote) == (7, "trials", "s3://vidcap/features")
    assert form == {"videos": "", "captions": [], "recipe": "quick", "seed": 7, "name": "vidcap", "shards": 3}
    assert (experiment["display_name"], run["service_account"]) == ("trials", "vidcap-runner")
    assert "image: team/own:1" in kubeflow.pipeline_of(run)


def test_a_new_version_is_uploaded_only_when_the_pipeline_has_changed(kubeflow):
    for options in ([], ["--set", "seed=1", "--shards", "2", "--name", "{{a}} $(b)"], ["--image", "team/own:2"]):
        assert submit(kubeflow.url, *options).exit_code == 0
    assert [item["name"] for item in kubeflow.created["pipelines"]] == ["vidcap"]
    assert len(kubeflow.created["experiments"]) == 1
    used = [run["pipeline_version_reference"]["pipeline_version_id"] for run in kubeflow.created["runs"]]
    assert used == ["pipeline_versions-0", "pipeline_versions-0", "pipeline_versions-1"]
    assert not set("{}$") & set(kubeflow.created["runs"][1]["display_name"])


@pytest.mark.parametrize(
    ("health", "policy"),
    [({"tag_name": "2.17.0"}, False), ({"tag_name": "unknown"}, False), ({"apiServerTagName": "2.18.2"}, True)],
)
def test_steps_are_retried_in_the_way_that_the_server_allows(kubeflow, health, policy):
    kubeflow.health, kubeflow.allowed = health, kubeflow.allowed if policy else None
    assert submit(kubeflow.url).exit_code == 0
    pipeline = kubeflow.pipeline_of(kubeflow.created["runs"][0])
    steps = pipeline.count("maxRetryCount")
    in_the_pod = 1 if policy else steps  # `finish` always retries there
    assert (pipeline.count("VIDCAP_RETRIES"), pipeline.count("POLICY_ALWAYS")) == (in_the_pod, steps - in_the_pod)


def test_a_server_that_is_too_old_is_named(kubeflow, tmp_path):
    kubeflow.health = {"tag_name": "2.5.0"}
    assert "Upgrade it to 2.17" in submit(kubeflow.url).stderr
    kubeflow.health = {"tag_name": "2.17.0"}
    (settings := tmp_path / "cluster.yaml").write_text("spec: {retry_policy: Always}")
    assert "does not know `retry_policy`" in submit(kubeflow.url, "--cluster", str(settings)).stderr


def test_a_refused_account_comes_with_the_commands_that_allow_it(kubeflow):
    kubeflow.allowed = set()
    message = submit(kubeflow.url).stderr
    assert "ALLOWEDSERVICEACCOUNTS=OTHER_NAMES,vidcap-runner" in message and "--verb=use" not in message
    kubeflow.allowed, kubeflow.token, kubeflow.may_use_account = {"vidcap-runner"}, "dummy-token", False
    message = submit(kubeflow.url, "--namespace", "team", "--schedule", "@daily", KFP_TOKEN="dummy-token").stderr
    assert "kubectl -n team create role use-vidcap-runner --verb=use" in message


def test_waiting_reports_each_change_once_and_outlasts_an_outage(kubeflow):
    driver, lost = pod(SHARD, "Succeeded", driver=True), pod(SHARD, "Error", "pod deleted")
    waiting = ("RUNNING", workflow(driver, pod(SHARD, "Pending", "Unschedulable: 1 Insufficient nvidia.com/gpu")))
    starting = ("RUNNING", workflow(driver, pod(SHARD, "Pending", "PodInitializing")))
    ended = ("SUCCEEDED", workflow(driver, lost, pod(SHARD, "Succeeded", attempt=1)))
    kubeflow.polls = [("PENDING", {}), waiting, 503, waiting, starting, ended]
    result = submit(kubeflow.url, "--wait")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (0, "SUCCEEDED")
    assert [line for line in result.stderr.splitlines() if line.startswith("shard")] == [
        "shard[1]: waiting: Unschedulable: 1 Insufficient nvidia.com/gpu",
        "shard[1]: failed: pod deleted",
        "shard[1] (attempt 2): succeeded",
    ]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("main: Error (exit code 1): a.csv has no captions.\nName them.", "a.csv has no captions.\nName them."),
        ("main: OOMKilled (exit code 1): it crashed or was stopped", "it ran out of memory"),
        ("The node was low on resource: memory.", "The node was low on resource"),
    ],
)
def test_waiting_fails_with_the_step_and_its_reason(kubeflow, message, reason):
    finish = pod("exit-handler-1.onExit(0).finish", "Failed", "main: Error (exit code 1)")
    kubeflow.polls = [("FAILED", workflow(pod("validate", "Failed", message), finish))]
    result = submit(kubeflow.url, "--wait")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (1, "FAILED")
    assert f"Error: validate failed: {reason}" in result.stderr and "finish" not in json.loads(result.stdout)["reason"]


def test_a_pod_that_never_started_is_reported_with_what_it_waited_for(kubeflow):
    late = pod("begin", "Failed", "Pod was active on the node longer than the specified deadline")
    kubeflow.polls = [("RUNNING", workflow(pod("begin", "Pending", PULLING))), ("FAILED", workflow(late))]
    assert PULLING in json.loads(submit(kubeflow.url, "--wait").stdout)["reason"]


def test_a_run_that_passed_its_deadline_says_so(kubeflow):
    late = workflow(pod("generator", "Failed", "main: Error (exit code 143): it crashed or was stopped"), deadline=60)
    for ended, overdue in (("00:59", False), ("01:30", True)):
        late["status"] |= {"startedAt": "2030-01-01T00:00:00Z", "finishedAt": f"2030-01-01T00:{ended}Z"}
        kubeflow.polls = [("FAILED", late)]
        assert ("passed its deadline" in submit(kubeflow.url, "--wait").stderr) == overdue


def test_a_terminated_run_is_canceled_although_kfp_calls_it_failed(kubeflow):
    kubeflow.polls = [("FAILED", workflow(pod("generator", "Failed", "Step exceeded its deadline"), deadline=0))]
    result = submit(kubeflow.url, "--wait")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (1, "CANCELED")


def test_waiting_needs_only_the_newer_api(kubeflow):
    kubeflow.has_v1, kubeflow.polls = False, [("RUNNING", {}), ("FAILED", {})]
    result = submit(kubeflow.url, "--wait")
    assert result.exit_code == 1 and "KFP gives no reason" in result.stderr


def test_waiting_gives_up_on_a_server_that_stays_down(kubeflow):
    kubeflow.polls = [503] * 100
    result = submit(kubeflow.url, "--wait")
    assert result.exit_code == 1 and "runs-0 goes on" in result.stderr


def test_a_schedule_gains_the_seconds_that_kfp_expects_and_replaces_its_namesake(kubeflow):
    for options in (["@daily"], ["@daily", "--name", "other"], ["30 3 * * 1"]):
        result = submit(kubeflow.url, "--schedule", *options)
    recurring = kubeflow.created["recurringruns"][-1]
    assert json.loads(result.stdout)["recurring_run_id"] == recurring["recurring_run_id"] and "UTC" in result.stderr
    assert recurring["trigger"] == {"cron_schedule": {"cron": "0 30 3 * * 1"}}
    assert (recurring["mode"], recurring["max_concurrency"], recurring["no_catchup"]) == ("ENABLE", "1", True)
    assert kubeflow.deleted == {"recurringruns-0": "ORPHAN"} and not kubeflow.created["runs"]


def test_a_multi_user_cluster_gets_the_token_and_the_namespace(kubeflow):
    kubeflow.token = "dummy-token"
    result = submit(kubeflow.url, "--namespace", "team", KFP_TOKEN="dummy-token\n")
    assert result.exit_code == 0
    assert kubeflow.created["experiments"][0]["namespace"] == "team"
    assert "dummy-token" not in json.dumps(kubeflow.created) + result.output


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--namespace", "team"], "KFP_TOKEN"),
        (["--token", "dummy-token"], "serves several users"),
        (["--token", "dummy-token", "--namespace", "other"], "not authorized. Check --namespace"),
        (["--schedule", "daily"], "five fields"),
        (["--schedule", "@daily", "--wait"], "no end to wait for"),
    ],
)
def test_a_refusal_says_what_to_change(kubeflow, options, advice):
    kubeflow.token = "dummy-token"
    result = submit(kubeflow.url, *options)
    assert result.exit_code == 1 and advice in result.stderr
    assert not any(kubeflow.created.values())


def test_a_wrong_host_says_what_to_change(kubeflow):
    assert "ends in /pipeline" in submit(kubeflow.url.removesuffix("/pipeline")).stderr
    assert "takes a URL" in submit(kubeflow.url.removeprefix("http://")).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Cannot reach" in submit(f"http://127.0.0.1:{closed.getsockname()[1]}").stderr
    kubeflow.login_page = True
    assert "did not answer as Kubeflow Pipelines" in submit(kubeflow.url).stderr
