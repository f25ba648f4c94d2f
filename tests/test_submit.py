"""`vidcap submit` against a loopback stand-in, written from the published v2beta1 API of Kubeflow Pipelines."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from click.testing import CliRunner
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from vidcap.cli import main
from vidcap.components.launch import unpack
from vidcap.pipelines import submission

LAUNCH_FIELDS = {"display_name", "experiment_id", "pipeline_spec", "runtime_config", "service_account"}
FIELDS = {
    "experiments": {"display_name", "description", "namespace"},
    "runs": LAUNCH_FIELDS,
    "recurringruns": LAUNCH_FIELDS | {"trigger", "mode", "max_concurrency", "no_catchup", "namespace"},
}
IDS = {"experiments": "experiment_id", "runs": "run_id", "recurringruns": "recurring_run_id"}


class Kubeflow(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/pipeline"
        self.token = None  # set on a multi-user server, whose one profile is `team`
        self.login_page = False
        self.created = {kind: [] for kind in FIELDS}
        self.polls = []  # what to answer about a run, in turn: a run's fields, or an HTTP status

    def answer(self, method, path, query, body):
        if path == "healthz":
            return 200, {"multi_user": bool(self.token)}
        if path == "experiments" and self.token and (body or query).get("namespace") != "team":
            return 403, {"code": 7, "message": "User is not authorized"}
        if method == "POST":
            return self.create(path, body)
        if path == "experiments":
            (predicate,) = json.loads(query["filter"])["predicates"]
            assert predicate["operation"] == "EQUALS"
            found = [item for item in self.created[path] if item[predicate["key"]] == predicate["string_value"]]
            return 200, {"experiments": found} if found else {}
        assert path == f"runs/{self.created['runs'][-1]['run_id']}"
        poll = self.polls.pop(0)
        return (poll, {"message": "upstream is down"}) if isinstance(poll, int) else (200, poll)

    def create(self, kind, body):
        assert set(body) <= FIELDS[kind] and body["display_name"]
        if kind != "experiments":
            assert body["experiment_id"] in [item["experiment_id"] for item in self.created["experiments"]]
            graph = json_format.ParseDict(body["pipeline_spec"]["pipeline_spec"], pipeline_spec_pb2.PipelineSpec())
            json_format.ParseDict(body["pipeline_spec"]["platform_spec"], pipeline_spec_pb2.PlatformSpec())
            assert set(body["runtime_config"]["parameters"]) == set(graph.root.input_definitions.parameters)
        self.created[kind].append(body | {IDS[kind]: f"{kind}-{len(self.created[kind])}"})
        return 200, self.created[kind][-1] | ({"state": "PENDING"} if kind == "runs" else {})


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, server = urlsplit(self.path), self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = url.path.removeprefix("/pipeline/apis/v2beta1/")
        if path == url.path:
            status, answer = 404, {"code": 5, "message": "Not Found"}
        elif server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            status, answer = 401, {"code": 16, "message": "Unauthenticated"}
        else:
            status, answer = server.answer(self.command, path, dict(parse_qsl(url.query)), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"<html>Log in</html>" if server.login_page else json.dumps(answer).encode())

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def kubeflow(monkeypatch):
    monkeypatch.setattr(submission, "POLL_SECONDS", 0)
    monkeypatch.delenv("KFP_TOKEN", raising=False)
    with Kubeflow() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def submit(host, *options, **variables):
    return CliRunner().invoke(main, ["submit", "--host", host, "--demo", "--json", *options], env=variables)


def state(run, **tasks):
    details = [{"task_id": name, "display_name": name.replace("_", "-"), "state": now} for name, now in tasks.items()]
    return {"state": run, "run_details": {"task_details": details}}


def test_a_run_starts_with_the_job_that_was_asked_for(kubeflow):
    result = submit(kubeflow.url, "--set", "seed=7", "--shards", "3", "--experiment", "trials", "--image", "team/own:1")
    url = f"{kubeflow.url}/#/runs/details/runs-0"
    assert json.loads(result.stdout) == {"run_id": "runs-0", "state": "PENDING", "url": url}
    (run,), (experiment,) = kubeflow.created["runs"], kubeflow.created["experiments"]
    parameters = run["runtime_config"]["parameters"]
    job = unpack(parameters["job"])
    assert (job.recipe.seed, job.experiment, job.remote, parameters["shards"]) == (
        7,
        "trials",
        "s3://vidcap/features",
        3,
    )
    assert (experiment["display_name"], run["service_account"]) == ("trials", "vidcap-runner")
    executors = run["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]["executors"].values()
    assert {executor["container"]["image"] for executor in executors} == {"team/own:1"}


@pytest.mark.filterwarnings("ignore:This client only works")
def test_kfps_own_client_sends_the_same_pipeline_and_finds_the_same_experiment(kubeflow, tmp_path):
    import kfp

    path = str(tmp_path / "pipeline.yaml")
    assert CliRunner().invoke(main, ["compile", "--demo", "--out", path]).exit_code == 0
    submit(kubeflow.url)
    submit(kubeflow.url)
    assert len(kubeflow.created["experiments"]) == 1
    ours = kubeflow.created["runs"][0]
    kfp.Client(kubeflow.url).run_pipeline(ours["experiment_id"], "theirs", path, ours["runtime_config"]["parameters"])
    theirs = kubeflow.created["runs"][2]
    assert (ours["pipeline_spec"], ours["runtime_config"]) == (theirs["pipeline_spec"], theirs["runtime_config"])


def test_waiting_reports_each_change_once_and_outlasts_an_outage(kubeflow):
    running = state("RUNNING", validate_driver="SUCCEEDED", validate="RUNNING")
    kubeflow.polls = [{"state": "PENDING"}, running, 503, running, state("SUCCEEDED", validate="SUCCEEDED")]
    result = submit(kubeflow.url, "--wait")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (0, "SUCCEEDED")
    progress = [line for line in result.stderr.splitlines() if line.startswith("validate")]
    assert progress == ["validate: running", "validate: succeeded"]


@pytest.mark.parametrize("end", ["FAILED", "CANCELED"])
def test_waiting_fails_with_the_run(kubeflow, end):
    kubeflow.polls = [state(end, generator="FAILED")]
    result = submit(kubeflow.url, "--wait")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (1, end)
    assert "generator: failed" in result.stderr


def test_waiting_gives_up_on_a_server_that_stays_down(kubeflow):
    kubeflow.polls = [503] * 100
    result = submit(kubeflow.url, "--wait")
    assert result.exit_code == 1 and "runs-0 goes on" in result.stderr


def test_a_crontab_schedule_gains_the_seconds_that_kfp_expects(kubeflow):
    result = submit(kubeflow.url, "--schedule", "30 3 * * 1")
    (recurring,) = kubeflow.created["recurringruns"]
    assert json.loads(result.stdout)["recurring_run_id"] == recurring["recurring_run_id"]
    assert recurring["trigger"] == {"cron_schedule": {"cron": "0 30 3 * * 1"}}
    assert (recurring["mode"], recurring["max_concurrency"], recurring["no_catchup"]) == ("ENABLE", "1", True)
    assert not kubeflow.created["runs"]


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
