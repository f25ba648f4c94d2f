"""The compiled pipeline. kfp.local ignores volumes, secrets and GPUs, so they are checked here."""

import json
import re
from itertools import combinations
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from vidcap.cli import main
from vidcap.components.form import fill
from vidcap.components.launch import pack
from vidcap.errors import VidcapError
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.jobs import make_cluster_job
from vidcap.pipelines.training import compile_pipeline
from vidcap.recipes.job import make_job

ROOT = Path(__file__).parents[1]
GPU_STEPS = {"codebooks", "shard", "generator", "evaluator", "ensemble"}
CLUSTER_ONLY = {"begin", "track", "fetch", "shard", "finish"}


class Spec:
    def __init__(self, text):
        self.graph, platform = yaml.safe_load_all(text)
        self.containers = {step: item["container"] for step, item in self.by_step(self.graph).items()}
        self.pods = self.by_step(platform["platforms"]["kubernetes"])
        self.form = self.graph["root"]["inputDefinitions"]["parameters"]
        self.job = fill(self.form["job"]["defaultValue"])
        self.config = platform["platforms"]["kubernetes"].get("pipelineConfig")
        self.tasks, self.upstream, self.looped = {}, {}, set()
        self.walk(self.graph["root"], set())

    @staticmethod
    def by_step(document):
        return {name.removeprefix("exec-"): item for name, item in document["deploymentSpec"]["executors"].items()}

    def component(self, task):
        return self.graph["components"][task["componentRef"]["name"]]

    def steps_in(self, name, task):
        inner = self.component(task).get("dag", {}).get("tasks")
        return {step for item in inner.items() for step in self.steps_in(*item)} if inner else {name}

    def walk(self, component, inherited):
        tasks = component["dag"]["tasks"]
        for name, task in tasks.items():
            waits = {step for other in task.get("dependentTasks", ()) for step in self.steps_in(other, tasks[other])}
            if "parameterIterator" in task:
                self.looped |= self.steps_in(name, task)
            if "dag" in self.component(task):
                self.walk(self.component(task), inherited | waits)
            else:
                self.tasks[name], self.upstream[name] = task, inherited | waits


def compiled(overlay):
    return Spec(compile_pipeline(load_cluster(ROOT / f"infra/overlays/{overlay}/cluster.yaml"), make_job(demo=True)))


def settings(tmp_path, **spec):
    path = tmp_path / "cluster.yaml"
    path.write_text(yaml.safe_dump({"spec": spec}))
    return path


def ancestors(upstream, step):
    return {found for parent in upstream[step] for found in {parent} | ancestors(upstream, parent)}


@pytest.fixture(scope="module")
def gpu():
    return compiled("gpu")


def test_the_graph_is_that_of_dvc_yaml(gpu):
    stages = yaml.safe_load((ROOT / "dvc.yaml").read_bytes())["stages"]
    reads = {
        name: {Path(path).parts[1] for path in stage.get("do", stage).get("deps", ()) if path.startswith("outputs/")}
        for name, stage in stages.items()
    }
    on_kfp = {step: ancestors(gpu.upstream, step) - CLUSTER_ONLY for step in set(gpu.tasks) - CLUSTER_ONLY}
    assert on_kfp == {stage: ancestors(reads, stage) for stage in reads}
    assert gpu.looped - CLUSTER_ONLY == {name for name, stage in stages.items() if "foreach" in stage}


def test_the_clusters_own_steps_are_in_their_places(gpu):
    assert "fetch" in gpu.upstream["plan"] and "track" in gpu.upstream["fetch"] and "begin" in gpu.upstream["track"]
    assert "shard" in gpu.looped and "codebooks" in gpu.upstream["shard"] and "shard" in gpu.upstream["extract"]
    assert gpu.upstream["finish"] == set(gpu.tasks) - {"begin", "finish"}
    assert gpu.tasks["finish"]["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}
    assert set(load_cluster().pods) == {"default", *gpu.tasks}


def test_only_steps_that_use_a_gpu_ask_for_one(gpu):
    for step, container in gpu.containers.items():
        accelerator, tolerations = container["resources"].get("accelerator"), gpu.pods[step].get("tolerations")
        assert ({"name": "VIDCAP_DEVICE", "value": "cuda"} in container["env"]) == (step in GPU_STEPS)
        if step in GPU_STEPS:
            assert (accelerator["resourceType"], accelerator["resourceCount"]) == ("nvidia.com/gpu", "1")
            assert tolerations == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
        else:
            assert accelerator is tolerations is None
    assert not any("accelerator" in container["resources"] for container in compiled("cpu").containers.values())


def test_every_step_has_the_volume_and_runs_the_image_as_it_is(gpu):
    for step, container in gpu.containers.items():
        pod = gpu.pods[step]
        assert [(mount["constant"], mount["mountPath"]) for mount in pod["pvcMount"]] == [("vidcap-data", "/data")]
        assert [(mount["mountPath"], mount["medium"]) for mount in pod["emptyDirMounts"]] == [("/dev/shm", "Memory")]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        assert all(variables[name].startswith("/data/") for name in ("HF_HOME", "NUMBA_CACHE_DIR"))
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["image"] == "vidcap:cuda" and "pip install" not in " ".join(container["command"])


def test_no_step_is_cached_by_kfp_and_a_retry_may_come_late(gpu):
    for task in gpu.tasks.values():
        assert not task["cachingOptions"].get("enableCache")
        assert int(task["retryPolicy"]["backoffMaxDuration"].removesuffix("s")) > 7 * 24 * 3600


def test_credentials_are_references_and_s3_keys_go_only_where_needed(monkeypatch):
    for name in ("AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "HF_TOKEN"):
        monkeypatch.setenv(name, "dummy-secret")
    text = compile_pipeline(load_cluster(), make_job(demo=True))
    assert "dummy-secret" not in text
    sources = {
        step: {item["envVar"]: secret["secretName"] for secret in pod["secretAsEnv"] for item in secret["keyToEnv"]}
        for step, pod in Spec(text).pods.items()
    }
    key = "VIDCAP_AWS_SECRET_ACCESS_KEY"
    keys = {step: names[key] for step, names in sources.items() if key in names}
    assert "envVar: AWS_" not in text  # KFP's launcher would take those for its own
    assert keys == {"fetch": "vidcap-s3", "push": "vidcap-s3"}
    assert {names["MLFLOW_TRACKING_PASSWORD"] for names in sources.values()} == {"vidcap-tokens"}


def test_the_settings_file_reaches_each_pod(tmp_path):
    shard = {"cpu": 2.5, "memory": "3Gi", "gpus": 2, "shared_memory": "512Mi", "retries": 5}
    pods = {"default": {"node_selector": {"pool": "ml"}, "retries": 0}, "shard": shard}
    cluster = load_cluster(settings(tmp_path, pods=pods, gpu_resource="amd.com/gpu", retry_policy=None))
    spec = Spec(compile_pipeline(cluster, make_job(demo=True)))
    resources = spec.containers["shard"]["resources"]
    assert (resources["resourceCpuLimit"], resources["resourceMemoryRequest"]) == ("2500m", "3Gi")
    assert (resources["accelerator"]["resourceType"], resources["accelerator"]["resourceCount"]) == ("amd.com/gpu", "2")
    assert spec.pods["shard"]["emptyDirMounts"][0]["sizeLimit"] == "512Mi"
    assert spec.tasks["shard"]["retryPolicy"]["maxRetryCount"] == 5
    assert "policy" not in spec.tasks["shard"]["retryPolicy"] and "retryPolicy" not in spec.tasks["push"]
    assert all(pod["nodeSelector"]["labels"] == {"pool": "ml"} for pod in spec.pods.values())


def test_deadlines_pull_secrets_and_the_limit_on_pods(tmp_path, gpu):
    assert gpu.config == {"activeDeadlineSeconds": 7 * 86400} and gpu.pods["begin"]["activeDeadlineSeconds"] == "1200"
    given = {"deadline": "2h", "image_pull_secrets": ["registry"], "max_parallel_pods": 2}
    spec = Spec(compile_pipeline(load_cluster(settings(tmp_path, **given, pods={"shard": {"deadline": "90s"}}))))
    assert spec.config == {"activeDeadlineSeconds": 7200} and spec.pods["shard"]["activeDeadlineSeconds"] == "90"
    assert all([item["secretName"] for item in pod["imagePullSecret"]] == ["registry"] for pod in spec.pods.values())
    tasks = [
        task for item in spec.graph["components"].values() for task in item.get("dag", {}).get("tasks", {}).values()
    ]
    assert [task["iteratorPolicy"] for task in tasks if "parameterIterator" in task] == [{"parallelismLimit": 2}] * 3
    for first, second in combinations(spec.tasks, 2):
        assert first in ancestors(spec.upstream, second) or second in ancestors(spec.upstream, first)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"deadline": "2 hours"}, "such as 90s"),
        ({"pods": {"shard": {"deadline": "0s"}}}, "such as 90s"),
        ({"imag": "x"}, "Did you mean 'image'"),
        ({"shards": 0}, "at least 1"),
        ({"mount": "data"}, "absolute path"),
        ({"pods": {"generators": {}}}, "Did you mean 'generator'"),
        ({"pods": {"shard": {"gpu": 1}}}, "Did you mean 'gpus'"),
        ({"pods": {"shard": {"memory": "8 GB"}}}, "such as 512Mi"),
        ({"pods": {"shard": 1}}, "must map steps"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, spec, message):
    with pytest.raises(VidcapError, match=message):
        load_cluster(settings(tmp_path, **spec))


def test_a_users_text_cannot_pass_for_a_placeholder():
    text = r'{{$.pipeline_job_uuid}} {{workflow.name}} [[RunUUID]] $(HOME) ${x} \{"é" python3 /kfp-workspace'
    job = make_job(videos=f"/data/{text}", captions=[f"/data/{text}.json"], experiment=text, recipe="quick")
    assert not re.search(r"\{\{|\[\[|\$|python3|/kfp-workspace", pack(job))
    assert Spec(compile_pipeline(load_cluster(), job)).job == job


def test_data_is_named_by_url_or_on_the_volume():
    feature = next(iter(make_job(demo=True).recipe.features))
    options = {"videos": "s3://b/v", "captions": ("s3://b/c.json", "/data/c.csv"), "recipe": "quick"}
    job = make_cluster_job(load_cluster(), features=[f"{feature}=s3://b/a: #1.npz"], **options)
    assert (job.videos, job.captions) == (options["videos"], options["captions"])
    given = make_cluster_job(load_cluster(), captions=["test=s3://b/c.json"], videos="s3://b/v", where=["a={{x}}"])
    assert (given.captions, given.reading.splits) == (("s3://b/c.json",), ("test",))
    assert Spec(compile_pipeline(load_cluster(), given)).job == given
    assert job.recipe.features[feature].path == "s3://b/a: #1.npz"
    for local in ({"videos": "videos"}, {"captions": ["/database/c.csv"]}, {"features": [f"{feature}=a.npz"]}):
        with pytest.raises(VidcapError, match="No pod can open"):
            make_cluster_job(load_cluster(), **options | local)
    with pytest.raises(VidcapError, match="No pod can open"):
        make_cluster_job(load_cluster(), demo=True, remote="/elsewhere")


def test_compile_needs_only_a_file_to_write(tmp_path):
    out = tmp_path / "pipeline.yaml"
    result = CliRunner().invoke(main, ["compile", "--out", str(out), "--json"])
    assert json.loads(result.stdout) == {"pipeline": str(out)}
    spec = Spec(out.read_text())
    assert spec.job.demo and spec.form["job"]["defaultValue"] == ""
    assert {name: field["parameterType"] for name, field in spec.form.items()} == {
        **dict.fromkeys(("videos", "recipe", "name", "job"), "STRING"),
        **dict.fromkeys(("seed", "shards"), "NUMBER_INTEGER"),
        "captions": "LIST",
    }
