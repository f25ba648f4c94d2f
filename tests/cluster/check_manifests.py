"""The overlays and the steps' pods against a real kube-apiserver. `make test-manifests` runs this."""

import json
import os
import shutil
import subprocess

import pytest
import yaml
from pods import environment, step_pods
from servers import OVERLAYS, ROOT, kube_apiserver, rendered

from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.training import compile_pipeline
from vidcap.recipes.job import make_job

NAMES = sorted(path.name for path in OVERLAYS.iterdir())
NAME = "app.kubernetes.io/name"
DEPLOYMENTS = ("vidcap-mlflow", "vidcap-serve")
DRY_RUN = ("apply", "--dry-run=server", "--warnings-as-errors", "--validate=strict")


@pytest.fixture(scope="module")
def shell():
    """Runs a command against a cluster whose `restricted` namespace `team` has the cpu overlay deployed."""
    with kube_apiserver() as config:

        def run(*command, stdin=None, check=True):
            variables = os.environ | {"KUBECONFIG": str(config)}
            done = subprocess.run(command, input=stdin, env=variables, cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0 or not check, done.stderr
            return done

        # `enforce` only looks at pods; `warn` also looks at the templates of Deployments and StatefulSets.
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        for namespace in ("empty", "team"):
            run("kubectl", "create", "namespace", namespace)
            run("kubectl", "label", "namespace", namespace, *levels)
        run("make", "--file=infra/infra.mk", "deploy", "NAMESPACE=team", "OVERLAY=cpu")
        yield run


def pods_of(overlay):
    cluster = load_cluster(OVERLAYS / overlay / "cluster.yaml")
    return step_pods(compile_pipeline(cluster, make_job(demo=True)), cluster.service_account)


def edited(tmp_path, file, old, new):
    """The gpu overlay, in a copy of infra/ with one change."""
    path = shutil.copytree(ROOT / "infra", tmp_path / "infra") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return tmp_path / "infra/overlays/gpu"


@pytest.mark.parametrize("overlay", NAMES)
def test_overlay_passes_a_dry_run_under_restricted(shell, overlay):
    accepted = shell("kubectl", "-n", "empty", *DRY_RUN, "-k", OVERLAYS / overlay).stdout
    assert accepted.count("(server dry run)") == len(rendered(overlay))


def test_overlay_passes_without_the_bundled_store(shell, tmp_path):
    overlay = edited(tmp_path, "overlays/gpu/kustomization.yaml", "- ../../store", "")
    accepted = shell("kubectl", "-n", "empty", *DRY_RUN, "-k", overlay, "-o", "yaml").stdout
    assert "vidcap-mlflow" in accepted
    assert "seaweedfs" not in accepted and "AWS_ENDPOINT_URL" not in accepted


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [("runAsNonRoot: true", "runAsNonRoot: false", "restricted"), ("livenessProbe", "livenesProbe", "unknown field")],
)
def test_the_dry_run_refuses_a_broken_overlay(shell, tmp_path, old, new, complaint):
    overlay = edited(tmp_path, "base/mlflow.yaml", old, new)
    done = shell("kubectl", "-n", "empty", *DRY_RUN, "-k", overlay, check=False)
    assert done.returncode != 0 and complaint in done.stderr


@pytest.mark.parametrize("overlay", NAMES)
def test_every_steps_pod_is_admitted(shell, overlay):
    pods = pods_of(overlay)
    accepted = shell("kubectl", "-n", "team", *DRY_RUN, "-f", "-", stdin=yaml.safe_dump_all(pods.values())).stdout
    assert accepted.count("(server dry run)") == len(pods) == 16


def test_everything_that_a_pod_refers_to_is_deployed(shell):
    listed = json.loads(shell("kubectl", "-n", "team", "get", "secret,configmap", "-o", "json").stdout)["items"]
    objects = {(item["kind"][0].lower() + item["kind"][1:], item["metadata"]["name"]): item["data"] for item in listed}
    servers = [item["spec"]["template"] for item in rendered().values() if "template" in item.get("spec", {})]
    for pod in [*servers, *pods_of("cpu").values()]:
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            assert environment(container, objects)
        for volume in pod["spec"]["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                assert rendered()["PersistentVolumeClaim", claim["claimName"]]["spec"]["accessModes"] == [
                    "ReadWriteMany"
                ]


def test_deploying_again_keeps_the_passwords(shell):
    def secrets():
        return shell("kubectl", "-n", "team", "get", "secret", "-o", "jsonpath={.items[*].data}").stdout

    before = secrets()
    shell("make", "--file=infra/infra.mk", "deploy", "NAMESPACE=team", "OVERLAY=cpu")
    assert "password" in before and secrets() == before


@pytest.mark.parametrize(
    ("request_", "allowed"),
    [
        ("get configmap/kfp-launcher", True),
        ("get secret/mlpipeline-minio-artifact", True),
        ("get secret/vidcap-postgres", False),
        ("list secrets", False),
        ("create pods", False),
        ("delete persistentvolumeclaims", False),
    ],
)
def test_the_runner_has_only_the_rights_it_needs(shell, request_, allowed):
    account = "--as=system:serviceaccount:team:vidcap-runner"
    answer = shell("kubectl", "-n", "team", "auth", "can-i", *request_.split(), account, check=False).stdout
    assert answer.strip() == ("yes" if allowed else "no")


@pytest.mark.parametrize("overlay", NAMES)
def test_servers_are_closed_to_all_but_their_clients(overlay):
    objects = rendered(overlay)
    assert not {kind for kind, _ in objects} & {"Secret", "Ingress"}
    for (kind, name), service in objects.items():
        if kind == "Service":
            assert service["spec"].get("type", "ClusterIP") == "ClusterIP"
            policy = objects["NetworkPolicy", name]["spec"]
            assert policy["podSelector"]["matchLabels"] == {NAME: service["spec"]["selector"][NAME]}
            assert all([list(peer) for peer in rule["from"]] == [["podSelector"]] for rule in policy["ingress"])
    (admitted,) = objects["NetworkPolicy", "vidcap-mlflow"]["spec"]["ingress"][0]["from"]
    clients = [*pods_of(overlay).values(), objects["Deployment", "vidcap-serve"]["spec"]["template"]]
    (rule,) = admitted["podSelector"]["matchExpressions"]
    assert {pod["metadata"]["labels"][rule["key"]] for pod in clients} == set(rule["values"])


def test_cluster_yaml_alone_sets_the_servers_image_and_bucket(tmp_path):
    overlay = edited(
        tmp_path, "overlays/gpu/cluster.yaml", "vidcap:cuda\n  bucket: vidcap", "team/own:1\n  bucket: own"
    )
    objects = rendered(overlay)
    mlflow, serve = (objects["Deployment", name]["spec"]["template"]["spec"] for name in DEPLOYMENTS)
    containers = mlflow["containers"] + mlflow["initContainers"] + serve["containers"]
    assert {container["image"] for container in containers} == {"team/own:1"}
    assert objects["ConfigMap", "vidcap"]["data"]["BUCKET"] == "own"


def test_the_servers_can_use_the_steps_pull_secret(tmp_path):
    overlay = edited(tmp_path, "overlays/gpu/kustomization.yaml", "# - ../../private", "- ../../private")
    with (overlay / "cluster.yaml").open("a") as file:
        file.write("  image_pull_secrets: [registry]\n")
    for name in DEPLOYMENTS:
        pod = rendered(overlay)["Deployment", name]["spec"]["template"]["spec"]
        assert pod["imagePullSecrets"] == [{"name": "registry"}]


def test_deploying_prints_the_step_that_allows_the_runner_and_keeps_other_names(shell):
    def advice():
        return shell("infra/allowed.sh", "empty").stdout

    assert "ALLOWEDSERVICEACCOUNTS=OTHER_NAMES,vidcap-runner" in advice()
    shell("kubectl", "-n", "empty", "create", "deployment", "ml-pipeline", "--image=none")
    assert "ALLOWEDSERVICEACCOUNTS=vidcap-runner" in advice()
    shell("kubectl", "-n", "empty", "set", "env", "deployment/ml-pipeline", "ALLOWEDSERVICEACCOUNTS=a, b")
    shell(*(step := advice().splitlines()[-1].split()))
    assert step[-1] == "ALLOWEDSERVICEACCOUNTS=a,b,vidcap-runner" and not advice()
