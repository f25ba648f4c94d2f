"""Real servers on loopback, each of which stops when its block ends."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
OVERLAYS = ROOT / "infra/overlays"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "vidcap", "AWS_SECRET_ACCESS_KEY": "dummy-s3-secret"}
POSTGRES_PASSWORD = "dummy-postgres-password"


@cache
def rendered(overlay="cpu"):
    """An overlay's objects, by kind and name."""
    text = subprocess.check_output(["kubectl", "kustomize", OVERLAYS / overlay])
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text)}


def pod_of(kind, name):
    return rendered()[kind, name]["spec"]["template"]["spec"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def serving(command, ready, **options):
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        try:
            deadline = time.monotonic() + 300
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-4000:]}")
                time.sleep(0.5)
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@contextmanager
def s3_store():
    """SeaweedFS with the manifest's arguments, moved to loopback. Yields the environment of a client."""
    container = pod_of("StatefulSet", "vidcap-s3")["containers"][0]
    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    with tempfile.TemporaryDirectory() as folder:
        moved = {"-dir": folder, "-s3.ip.bind": "127.0.0.1", **ports}
        command = [*container["command"], *container["args"], *(f"{flag}={value}" for flag, value in moved.items())]
        probe = endpoint + container["readinessProbe"]["httpGet"]["path"]
        with serving(command, lambda: answers(probe), env={"PATH": os.environ["PATH"], **S3_KEYS}, cwd=folder):
            yield S3_KEYS | {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }


@contextmanager
def postgres():
    """PostgreSQL with the manifest's user and database, behind a password. Yields its port."""
    port = str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            os.chown(folder, 65534, 65534)
            owner["user"] = 65534
        Path(folder, "password").write_text(POSTGRES_PASSWORD)
        initdb = ["initdb", "--pgdata=data", "--username=mlflow", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **owner)
        address = ["-h", "127.0.0.1", "-p", port]
        command = ["postgres", "-D", "data", "-k", folder, *address]
        with serving(command, lambda: succeeds("pg_isready", *address), **owner):
            password = os.environ | {"PGPASSWORD": POSTGRES_PASSWORD}
            subprocess.run(["createdb", *address, "--username=mlflow", "mlflow"], check=True, env=password)
            yield port


@contextmanager
def kube_apiserver():
    """The API server on etcd, with RBAC and no nodes. Yields the path of an administrator's kubeconfig."""
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["openssl", "genrsa", "-out", f"{folder}/accounts.key", "2048"], check=True)
        token = os.urandom(16).hex()
        Path(folder, "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        config = Path(folder, "kubeconfig")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
        entries = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        config.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "test", **entries}))
        store = [
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
        ]
        apiserver = [
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]
        with (
            serving(store, lambda: answers(f"{etcd}/health"), cwd=folder),
            serving(
                apiserver, lambda: succeeds("kubectl", f"--kubeconfig={config}", "get", "--raw=/readyz"), cwd=folder
            ),
        ):
            yield config
