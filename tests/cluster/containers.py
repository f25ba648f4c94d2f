"""Run the compiled pipeline with kfp.local, each step in a locked-down container that gets only what its pod would."""

import json
import os
import subprocess
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest import mock

from kfp import components, local
from kfp.local.docker_task_handler import DockerTaskHandler
from kfp.local.status import Status
from pods import environment, step_pods
from servers import POSTGRES_PASSWORD, S3_KEYS, answers, free_port, pod_of, postgres, rendered, s3_store, serving

IMAGE = os.environ["VIDCAP_IMAGE"]

LOCKED_DOWN = [
    "--rm",
    "--pull=never",
    "--read-only",
    "--cap-drop=all",
    "--security-opt=no-new-privileges",
    "--network=host",
    "--ulimit=nofile=4096",  # podman's own defaults exceed what some hosts allow
    "--ulimit=nproc=4096",
    "--env=AWS_EC2_METADATA_DISABLED=true",
    "--env=OMP_WAIT_POLICY=passive",  # unlike pods, these containers share their cores
]


@contextmanager
def container(variables, command, *options):
    """Yields a container's name and the command that runs it, and leaves none behind."""
    name = f"vidcap-test-{uuid.uuid4().hex[:12]}"
    hub = {key: value for key, value in os.environ.items() if key.startswith("HF_HUB_") and key != "HF_HUB_CACHE"}
    if trusted := os.environ.get("SSL_CERT_FILE"):
        options += (f"--volume={trusted}:/etc/ssl/certs/host.pem:ro", "--env=SSL_CERT_FILE=/etc/ssl/certs/host.pem")
    settings = [f"--env={key}={value}" for key, value in (hub | variables).items()]
    try:
        yield name, ["podman", "run", f"--name={name}", *LOCKED_DOWN, *settings, *options, IMAGE, *command]
    finally:
        subprocess.run(["podman", "rm", "--force", "--ignore", "--time=0", name], capture_output=True)


@contextmanager
def deployment():
    """The cpu overlay's servers on loopback, MLflow in the image with the manifest's own command and variables.

    Yields the ConfigMap and Secrets that point at them.
    """
    with s3_store() as s3, postgres() as database_port:
        port = str(free_port())
        addresses = {"AWS_ENDPOINT_URL": s3["AWS_ENDPOINT_URL"], "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
        objects = {
            ("configMap", "vidcap"): rendered()["ConfigMap", "vidcap"]["data"] | addresses,
            ("secret", "vidcap-s3"): S3_KEYS,
            ("secret", "vidcap-postgres"): {"password": POSTGRES_PASSWORD},
        }
        pod = pod_of("Deployment", "vidcap-mlflow")
        for setup in pod["initContainers"] * 2:  # it runs again whenever the pod is replaced
            with container(environment(setup, objects), setup["command"]) as (_, command):
                subprocess.run(command, check=True)
        (server,) = pod["containers"]
        variables = environment(server, objects) | {"MLFLOW_HOST": "127.0.0.1", "MLFLOW_PORT": port}
        store = variables["MLFLOW_BACKEND_STORE_URI"]
        variables["MLFLOW_BACKEND_STORE_URI"] = store.replace("vidcap-postgres:5432", f"127.0.0.1:{database_port}")
        probe = addresses["MLFLOW_TRACKING_URI"] + server["readinessProbe"]["httpGet"]["path"]
        with container(variables, server["command"]) as (_, command), serving(command, lambda: answers(probe)):
            yield objects


class Cluster:
    """Calls podman itself: KFP's DockerRunner removes a container before reading its status, and misses failures."""

    def __init__(self, objects, folder):
        self.objects, self.volume, self.artifacts = objects, folder / "volume", folder / "artifacts"
        self.volume.mkdir()
        self.volume.chmod(0o777)
        self.attempts, self.logs = Counter(), defaultdict(str)

    def run(self, pipeline, **parameters):
        self.pods = step_pods(pipeline, "vidcap-runner")
        mask = os.umask(0)  # kfp.local makes the folders into which the image's user writes
        try:
            with mock.patch.object(DockerTaskHandler, "run", lambda handler: self._task(handler.full_command)):
                local.init(local.DockerRunner(), pipeline_root=str(self.artifacts))
                self.artifacts.mkdir()
                components.load_component_from_text(pipeline)(**parameters)
        finally:
            os.umask(mask)

    @property
    def outputs(self):
        (folder,) = (self.volume / "runs").iterdir()
        return folder

    def options(self, step):
        """More options for a step's container. A test overrides this and `ended_well` to make things go wrong."""
        return []

    def ended_well(self, step, attempt, inputs, name, process):
        return process.wait() == 0

    def _task(self, command):
        step = command[command.index("--function_to_execute") + 1]
        inputs = json.loads(command[command.index("--executor_input") + 1])["inputs"]["parameterValues"]
        self.attempts[step] += 1
        attempt, (main,) = self.attempts[step], self.pods[step]["spec"]["containers"]
        options = [
            f"--user={main['securityContext']['runAsUser']}",
            f"--memory={main['resources']['limits']['memory'].removesuffix('i').lower()}",
            f"--volume={self.volume}:{main['volumeMounts'][0]['mountPath']}",
            f"--volume={self.artifacts}:{self.artifacts}",
            *self.options(step),
        ]
        with container(environment(main, self.objects), command, *options) as (name, podman):
            log = self.artifacts / f"{name}.log"
            with log.open("w") as file, subprocess.Popen(podman, stdout=file, stderr=file) as process:
                well = self.ended_well(step, attempt, inputs, name, process)
        self.logs[step] += log.read_text()
        print(log.read_text())
        return Status.SUCCESS if well else Status.FAILURE
