"""A real cluster, as its user reaches it: KFP by its URL, and all else through kubectl's current context."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from mlflow import MlflowClient
from servers import answers, free_port, serving

from vidcap.pipelines.client import Client
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.pods import USER

PATIENCE_SECONDS = 3600


def until(find, seconds=PATIENCE_SECONDS, pause=2):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(pause)
    return found


@dataclass
class Done:
    status: int
    result: dict
    log: str


class Command:
    """A vidcap command with --json, running in the background."""

    def __init__(self, arguments, log, environment):
        self.file = log
        with log.open("w") as file:
            command = [sys.executable, "-m", "vidcap", *map(str, arguments), "--json"]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True, env=environment)

    @property
    def log(self):
        return self.file.read_text()

    def until(self, find):
        def found():
            assert self.process.poll() is None, f"the command has ended:\n{self.log}"
            return find()

        return until(found, pause=1)

    @property
    def run_id(self):
        return self.until(lambda: self.log.partition("/runs/details/")[2]).split()[0]

    def done(self):
        output = self.process.communicate(timeout=PATIENCE_SECONDS)[0]
        print(self.log)
        assert "Traceback" not in self.log
        return Done(self.process.returncode, json.loads(output), self.log)


class Live:
    """Everything that it makes has this session's prefix, so no real model or experiment is touched."""

    def __init__(self, folder):
        self.host, self.namespace = os.environ["VIDCAP_LIVE_HOST"], os.environ["VIDCAP_LIVE_NAMESPACE"]
        self.file = Path(os.environ["VIDCAP_LIVE_CLUSTER"])
        self.settings, self.folder = load_cluster(self.file), folder
        self.prefix = f"vidcap-test-{uuid.uuid4().hex[:6]}"
        self.kfp = Client(self.host, os.environ.get("KFP_TOKEN"), self.namespace if "KFP_TOKEN" in os.environ else None)
        self.commands = []

    @contextmanager
    def connected(self):
        port = free_port()
        self.mlflow_url = f"http://127.0.0.1:{port}"
        forward = ["kubectl", "-n", self.namespace, "port-forward", "service/vidcap-mlflow", f"{port}:5000"]
        try:
            with serving(forward, lambda: answers(f"{self.mlflow_url}/health")):
                self.mlflow = MlflowClient(self.mlflow_url, self.mlflow_url)
                yield self
        finally:
            for command in self.commands:
                command.process.kill()
            self.kubectl("delete", "deployment,service,pod", f"--selector=vidcap-test={self.prefix}", "--wait=false")

    def kubectl(self, *arguments, stdin=None, check=True):
        done = subprocess.run(
            ["kubectl", "-n", self.namespace, *arguments], input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def vidcap(self, *arguments, mlflow=False):
        environment = os.environ | ({"MLFLOW_TRACKING_URI": self.mlflow_url} if mlflow else {})
        self.commands.append(command := Command(arguments, self.folder / f"{uuid.uuid4().hex}.log", environment))
        return command

    def on_kfp(self, command, *arguments, **changes):
        """`submit` or `doctor`, with the user's cluster settings and these changes to them."""
        document = yaml.safe_load(self.file.read_bytes())
        pods = document["spec"].get("pods", {})
        pods |= {step: pods.get(step, {}) | pod for step, pod in changes.pop("pods", {}).items()}
        document["spec"] |= changes | {"pods": pods}
        (file := self.folder / f"{uuid.uuid4().hex}.yaml").write_text(yaml.safe_dump(document))
        profile = ["--namespace", self.kfp.namespace] if self.kfp.namespace else []
        return self.vidcap(command, "--host", self.host, "--cluster", file, *profile, *arguments)

    def name(self, model):
        return f"{self.prefix}-{model}"

    def submit(self, model, *arguments, **changes):
        return self.on_kfp("submit", "--experiment", self.prefix, "--name", self.name(model), *arguments, **changes)

    def pods(self, run_id, step):
        """The pods of a step of a run, oldest first, without KFP's drivers."""
        items = self.get("pods", f"--selector=pipeline/runid={run_id},app.kubernetes.io/name=vidcap-step")["items"]
        found = [pod for pod in items if not step or step in _main(pod)["args"] + _main(pod)["command"]]
        return sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def mlflow_runs(self, run_id):
        experiment = self.mlflow.get_experiment_by_name(self.prefix)
        found = experiment and self.mlflow.search_runs([experiment.experiment_id], f"tags.`vidcap.launch` = '{run_id}'")
        return list(found or ())

    def versions(self, model):
        found = self.mlflow.search_model_versions(f"name = '{self.name(model)}'")
        return {int(version.version): version for version in found}

    def start_python(self, script, *arguments, labels=None):
        """Start a script in a pod of the image, with the volume. Returns the pod's name."""
        name, cluster = self.name(uuid.uuid4().hex[:6]), self.settings
        container = {
            "name": "main",
            "image": cluster.image,
            "command": ["python3", "-c", script, *arguments],
            "volumeMounts": [{"name": "data", "mountPath": cluster.mount}],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": True, "runAsUser": USER, "seccompProfile": {"type": "RuntimeDefault"}},
            "imagePullSecrets": [{"name": secret} for secret in cluster.image_pull_secrets],
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": cluster.claim}}],
        }
        labels = {"vidcap-test": self.prefix, "sidecar.istio.io/inject": "false", **(labels or {})}
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
        return name

    def python(self, script, *arguments):
        pod = self.start_python(script, *arguments)
        phase = until(lambda: {self.get("pod", pod)["status"]["phase"]} & {"Succeeded", "Failed"})
        output = self.kubectl("logs", pod)
        assert phase == {"Succeeded"}, output
        return output

    def left_on_volume(self, run_id):
        listing = "import os, sys; print(*os.listdir(sys.argv[1]))"
        return set(self.python(listing, f"{self.settings.mount}/runs/{run_id}").split())

    def apply(self, manifest):
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def serve(self, model):
        """Copies of the deployed server and its Service, for another registered model. Returns their name."""
        name = self.name(model)
        metadata = {"name": name, "labels": {"vidcap-test": self.prefix}}
        own = {"app.kubernetes.io/instance": name}
        deployment, service = self.get("deployment", "vidcap-serve"), self.get("service", "vidcap-serve")
        spec = deployment["spec"]
        spec["selector"]["matchLabels"] |= own
        spec["template"]["metadata"]["labels"] |= own
        spec["template"]["spec"]["containers"][0]["args"] = [f"--name={name}"]
        self.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec | {"replicas": 1}}
        )
        ports, selector = service["spec"]["ports"], service["spec"]["selector"] | own
        self.apply({**service, "metadata": metadata, "spec": {"ports": ports, "selector": selector}, "status": {}})
        return name


def _main(pod):
    return next(container for container in pod["spec"]["containers"] if container["name"] == "main")
