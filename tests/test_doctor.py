"""`vidcap doctor` against a stand-in for Kubeflow Pipelines, and its probes in this process."""

import json
import re

import pytest
from kubeflow import pod, stand_in, workflow
from support import ROOT, invoke

from vidcap.components import launch, probes
from vidcap.components.fingerprint import OTHER_CODE, fingerprint

STEPS = ("account", "image", "volume", "secrets", "mlflow", "node")


@pytest.fixture
def kubeflow(monkeypatch):
    with stand_in(monkeypatch) as server:
        yield server


def with_probes(state="RUNNING", steps=STEPS, **others):
    return state, workflow(*(pod(step, *others.get(step, ["Succeeded"])) for step in steps))


def checks(kubeflow, *options, status=1):
    answer = json.loads(invoke("doctor", "--host", kubeflow.url, "--json", *options, status=status).stdout)
    assert answer["ok"] == (status == 0)
    assert all(bool(check["fix"]) == (check["outcome"] in ("failed", "warning")) for check in answer["checks"])
    return {check["name"]: check for check in answer["checks"]}


def having(outcome, found):
    return [name for name, check in found.items() if check["outcome"] == outcome]


def test_a_sound_cluster_passes_and_another_build_is_a_warning(kubeflow):
    kubeflow.polls = [with_probes("FAILED", image=("Failed", f"main: Error (exit code 1): {OTHER_CODE}"))]
    found = checks(kubeflow, status=0)
    assert (having("warning", found), having("skipped", found)) == (["image"], ["GPUs"])
    assert {"version", "account", "volume", "Secrets", "MLflow"} < set(having("passed", found))
    assert not kubeflow.terminated


def test_a_pod_that_waits_in_vain_fails_its_check_at_once_and_the_run_is_ended(kubeflow):
    claim = 'Unschedulable: 0/1 nodes are available: persistentvolumeclaim "vidcap-data" not found.'
    kubeflow.polls = [with_probes(volume=("Pending", claim), mlflow=("Failed", "main: Error (exit code 1): refused"))]
    found = checks(kubeflow)
    assert having("failed", found) == ["volume", "MLflow"] and kubeflow.terminated
    assert (found["volume"]["detail"], found["MLflow"]["detail"]) == (claim, "refused")


def test_a_wrong_image_is_not_blamed_on_the_other_checks(kubeflow):
    no_room = dict.fromkeys(STEPS, ("Pending", "Unschedulable: 1 Insufficient cpu."))
    kubeflow.polls = [with_probes(**no_room | {"volume": ("Pending", "ErrImagePull: not found")})]
    lines = invoke("doctor", "--host", kubeflow.url, status=1).stdout
    assert re.findall(r"^failed +(\w+)", lines, re.MULTILINE) == ["image"] and "Fix: Build the image" in lines
    assert "ErrImagePull" in lines and kubeflow.terminated


def test_a_gpu_that_never_comes_fails_with_what_the_scheduler_said(kubeflow):
    steps, lacking = (*STEPS, "node-2", "node-3"), "Unschedulable: 1 Insufficient nvidia.com/gpu."
    kubeflow.polls = [
        with_probes("RUNNING", steps, **{"node-2": ("Pending", lacking)}),
        with_probes("FAILED", steps, **{"node-2": ("Failed", "Step exceeded its deadline")}),
    ]
    found = checks(kubeflow, "--cluster", ROOT / "infra/overlays/gpu/cluster.yaml")
    assert having("failed", found) == ["GPUs (shard)"] and found["GPUs (shard)"]["detail"] == lacking
    pipeline = kubeflow.pipeline_of(kubeflow.created["runs"][0])
    assert set(re.findall(r"exec-([\w-]+):", pipeline)) == set(steps) and "nvidia.com/gpu" in pipeline


def test_a_refused_or_missing_account_and_a_wrong_host(kubeflow):
    kubeflow.polls = [("FAILED", workflow(pod("root", "Error", 'serviceaccount "a" not found', driver=True)))]
    assert checks(kubeflow)["account"]["detail"] == 'serviceaccount "a" not found'
    kubeflow.allowed = set()
    found = checks(kubeflow)
    assert having("failed", found) == ["account"] and "ALLOWEDSERVICEACCOUNTS" in found["account"]["fix"]
    kubeflow.login_page = True
    assert having("failed", checks(kubeflow)) == ["version"]


def test_the_probes_fail_with_their_reasons(tmp_path, monkeypatch):
    monkeypatch.setenv(launch.VOLUME_VARIABLE, str(tmp_path))
    probes.volume.python_func()
    probes.image.python_func(fingerprint())
    assert not any(tmp_path.iterdir())
    monkeypatch.setenv(launch.VOLUME_VARIABLE, str(tmp_path / "missing"))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for probe, arguments, reason in [
        (probes.volume, [], "Cannot write to"),
        (probes.image, ["other"], "another build"),
        (probes.node, [1], "finds no GPU"),
    ]:
        with pytest.raises(SystemExit, match=reason):
            probe.python_func(*arguments)
