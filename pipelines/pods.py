"""Give a step's pod its image, resources, volume and credentials."""

from dataclasses import asdict

from kfp import dsl, kubernetes

from vidcap.components.ending import WORKFLOW_VARIABLE
from vidcap.components.launch import S3_KEYS, S3_PREFIX, S3_SETTINGS, VOLUME_VARIABLE
from vidcap.components.supervisor import RETRIES_VARIABLE
from vidcap.pipelines.cluster import Cluster, Pod, seconds

USER = 1000  # the image's

# Argo counts this from a step's first start and kills a retry that outlasts it. KFP's default is one hour.
_RETRY_WINDOW = "720h"

# Only these steps get the keys, which keeps them from the pods that decode strangers' videos.
_S3_STEPS = ("fetch", "push")
_TOKENS = ("HF_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")


def configure(task: dsl.PipelineTask, step: str, cluster: Cluster) -> None:
    """Everything that the pod of a step under `pods` needs."""
    pod = cluster.pods[step]
    place(task, pod, cluster)
    mount(task, cluster)
    connect(task)
    if step in _S3_STEPS:
        give_s3_keys(task)
    # `finish` fails on purpose after a failed run, which is no reason for another pod.
    _retry(task, pod, None if cluster.retry_policy == "auto" or step == "finish" else cluster.retry_policy)


def place(task: dsl.PipelineTask, pod: Pod, cluster: Cluster) -> None:
    """The image, the user, and what decides the pod's node."""
    task.set_container_image(cluster.image)
    if cluster.image_pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(cluster.image_pull_secrets))
    # KFP's cache sees a path, not the files under it. The stages have caches that are keyed by content.
    task.set_caching_options(False)
    kubernetes.set_security_context(task, run_as_user=USER, run_as_group=USER, run_as_non_root=True)
    kubernetes.add_pod_label(task, "app.kubernetes.io/name", "vidcap-step")  # the network policies admit this label
    if pod.deadline:
        kubernetes.set_timeout(task, seconds(pod.deadline))
    cpu = f"{round(pod.cpu * 1000)}m"
    task.set_cpu_request(cpu).set_cpu_limit(cpu)  # workers count their cores by the limit
    task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.gpus:
        task.set_accelerator_type(cluster.gpu_resource).set_accelerator_limit(pod.gpus)
        task.set_env_variable("VIDCAP_DEVICE", "cuda")  # so that a broken driver is an error, and not a slow run
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory", size_limit=pod.shared_memory)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **asdict(toleration))
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)


def mount(task: dsl.PipelineTask, cluster: Cluster) -> None:
    kubernetes.mount_pvc(task, cluster.claim, cluster.mount)
    task.set_env_variable(VOLUME_VARIABLE, cluster.mount)
    for variable, folder in {"HF_HOME": "huggingface", "TORCH_HOME": "torch", "NUMBA_CACHE_DIR": "numba"}.items():
        task.set_env_variable(variable, f"{cluster.mount}/cache/{folder}")


def connect(task: dsl.PipelineTask) -> None:
    """MLflow's address, and any tokens."""
    kubernetes.use_config_map_as_env(task, "vidcap", _variables(("MLFLOW_TRACKING_URI",)))
    kubernetes.use_secret_as_env(task, "vidcap-tokens", _variables(_TOKENS), optional=True)


def give_s3_keys(task: dsl.PipelineTask) -> None:
    """Without the Secret the pod still starts, so that it can say what it lacks, or use a cloud identity."""
    kubernetes.use_config_map_as_env(task, "vidcap", _variables(S3_SETTINGS, S3_PREFIX), optional=True)
    kubernetes.use_secret_as_env(task, "vidcap-s3", _variables(S3_KEYS, S3_PREFIX), optional=True)


def name_workflow(task: dsl.PipelineTask) -> None:
    """Tell a step which Argo Workflow it belongs to."""
    kubernetes.use_field_path_as_env(task, WORKFLOW_VARIABLE, "metadata.labels['workflows.argoproj.io/workflow']")


def _retry(task: dsl.PipelineTask, pod: Pod, policy: str | None) -> None:
    """Without a policy, KFP's Argo replaces only a pod that was lost, so the pod itself repeats a failed step."""
    if pod.retries:
        task.set_retry(pod.retries, "10s", backoff_max_duration=_RETRY_WINDOW, policy=policy)
        if policy is None:
            task.set_env_variable(RETRIES_VARIABLE, str(pod.retries))


def _variables(keys: tuple[str, ...], prefix: str = "") -> dict[str, str]:
    return {key: prefix + key for key in keys}
