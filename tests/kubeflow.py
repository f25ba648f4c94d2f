"""A loopback stand-in for the API of Kubeflow Pipelines.

Its answers follow those of a real 2.17.0 server. The list of allowed accounts follows the documentation of 2.18.
"""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

LAUNCH_FIELDS = {"display_name", "experiment_id", "pipeline_version_reference", "runtime_config", "service_account"}
FIELDS = {
    "experiments": {"display_name", "description", "namespace"},
    "pipelines": {"name", "display_name", "description", "namespace"},
    "pipeline_versions": {"name", "display_name", "pipeline_id", "yaml"},
    "runs": LAUNCH_FIELDS,
    "recurringruns": LAUNCH_FIELDS | {"trigger", "mode", "max_concurrency", "no_catchup", "namespace"},
}
IDS = {kind: kind.replace("recurring", "recurring_").removesuffix("s") + "_id" for kind in FIELDS}


def pod(path, phase, message="", attempt=0, driver=False):
    """A node of an Argo Workflow. KFP's settings for Argo put a number of attempts after every level of its name."""
    step = f"{path}-driver({attempt})" if driver else f"{path}(0).executor({attempt})"
    node = {"type": "Pod", "name": f"vidcap-abcde(0).root(0).{step}", "phase": phase}
    return node | ({"message": message} if message else {})


def workflow(*pods, deadline=604800):
    nodes = {str(at): node | {"startedAt": f"2030-01-01T00:00:{at:02}Z"} for at, node in enumerate(pods)}
    # A step's own node wraps its pods, and is Running while they wait.
    nodes["wrapper"] = {"type": "DAG", "name": "vidcap-abcde(0).root(0).begin(0)", "phase": "Running"}
    return {"spec": {"activeDeadlineSeconds": deadline}, "status": {"nodes": nodes}}


class Kubeflow(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/pipeline"
        self.health = {"tag_name": "2.18.0"}
        self.allowed = {"vidcap-runner"}  # None for a server before 2.18
        self.token = None  # set on a multi-user server, whose one profile is `team`
        self.may_use_account = self.has_v1 = True
        self.login_page = False
        self.created = {kind: [] for kind in FIELDS}
        self.deleted, self.terminated = {}, []
        self.polls = []  # what to answer about a run, in turn: a state with a Workflow, or an HTTP status

    def answer(self, method, path, query, body):
        if path.startswith("v1beta1/runs/") and self.has_v1:
            return 200, {"pipeline_runtime": {"workflow_manifest": json.dumps(self.workflow)}}
        kind, *rest = path.removeprefix("v2beta1/").split("/")
        if kind == "healthz":
            return 200, self.health | {"multi_user": bool(self.token)}
        if kind not in FIELDS:
            return 404, {"code": 5, "message": "Not Found"}
        if kind in ("experiments", "pipelines") and not rest and self.token:
            if (body or query).get("namespace") != "team":
                return 403, {"code": 7, "message": "User is not authorized"}
        elif rest == ["upload_version"]:
            return self.upload(query, body)
        elif rest[1:] == ["versions"]:
            kind, query, rest = "pipeline_versions", query | {"pipeline_id": rest[0]}, []
        if not rest:
            return self.create(kind, body) if method == "POST" else self.listed(kind, query)
        if method == "DELETE":
            self.deleted[rest[0]] = query.get("propagation_policy")
            return 200, {}
        assert rest[0].removesuffix(":terminate") == self.created["runs"][-1]["run_id"]
        if method == "POST":
            self.terminated.append(rest[0])
            return 200, {}
        if isinstance(poll := self.polls.pop(0), int):
            return poll, {"message": "upstream is down"}
        state, self.workflow = poll
        return 200, {"state": state}

    def listed(self, kind, query):
        (predicate,) = json.loads(query["filter"])["predicates"]
        assert predicate["operation"] == "EQUALS"
        wanted = {key: query[key] for key in ("pipeline_id", "experiment_id") if key in query}
        wanted[predicate["key"]] = predicate["string_value"]
        items = self.created[kind]
        found = [item for item in items if wanted.items() <= item.items() and item[IDS[kind]] not in self.deleted]
        return 200, {kind.replace("recurringruns", "recurringRuns"): found} if found else {}

    def upload(self, query, text):
        graph, platform = yaml.safe_load_all(text)
        json_format.ParseDict(graph, pipeline_spec_pb2.PipelineSpec())
        json_format.ParseDict(platform, pipeline_spec_pb2.PlatformSpec())
        if self.allowed is None and "POLICY_" in text:
            return 400, {"error_message": "unknown template format"}
        fields = {"name": query["name"], "display_name": query["name"], "pipeline_id": query["pipelineid"]}
        return self.create("pipeline_versions", fields | {"yaml": text})

    def create(self, kind, body):
        assert set(body) <= FIELDS[kind] and body["display_name"]
        if kind in ("runs", "recurringruns"):
            assert body["experiment_id"] in [item["experiment_id"] for item in self.created["experiments"]]
            graph = next(yaml.safe_load_all(self.pipeline_of(body)))
            declared = graph["root"].get("inputDefinitions", {}).get("parameters", {})
            assert set(body["runtime_config"]["parameters"]) <= set(declared)
            if self.allowed is not None and body["service_account"] not in self.allowed:
                return 400, {"code": 3, "message": f'service account "{body["service_account"]}" is not allowed'}
            if not self.may_use_account:
                request = "&ResourceAttributes{Namespace:team,Verb:use,Resource:serviceaccounts}"
                return 403, {"code": 7, "message": f"User 'a' is not authorized with reason:  (request: {request})"}
        elif body["display_name"] in [item["display_name"] for item in self.created[kind]]:
            return 409, {"code": 6, "message": "Already exist error"}
        self.created[kind].append(body | {IDS[kind]: f"{kind}-{len(self.created[kind])}"})
        return 200, self.created[kind][-1] | ({"state": "PENDING"} if kind == "runs" else {})

    def pipeline_of(self, run):
        wanted = run["pipeline_version_reference"].items()
        (version,) = [item for item in self.created["pipeline_versions"] if wanted <= item.items()]
        return version["yaml"]


class Handler(BaseHTTPRequestHandler):
    def body(self):
        content, kind = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.headers["Content-Type"] or ""
        if not kind.startswith("multipart"):
            return json.loads(content or "null")
        (part,) = message_from_bytes(f"Content-Type: {kind}\n\n".encode() + content).get_payload()
        assert part.get_param("name", header="Content-Disposition") == "uploadfile"
        return part.get_payload(decode=True).decode()

    def respond(self):
        url, server, body = urlsplit(self.path), self.server, self.body()
        path = url.path.removeprefix("/pipeline/apis/")
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            status, answer = 401, {"code": 16, "message": "Unauthenticated"}
        else:
            status, answer = server.answer(self.command, path, dict(parse_qsl(url.query)), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"<html>Log in</html>" if server.login_page else json.dumps(answer).encode())

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(monkeypatch):
    monkeypatch.setattr("vidcap.pipelines.watching.POLL_SECONDS", 0)
    monkeypatch.delenv("KFP_TOKEN", raising=False)
    with Kubeflow() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
