"""Give a step's pod its image, resources, volume and credentials."""

from dataclasses import asdict

from kfp import dsl, kubernetes

from vidcap.components.launch import VOLUME_VARIABLE
from vidcap.pipelines.cluster import Cluster, Pod

USER = 1000  # the image's

# Argo counts this from a step's first start and kills a retry that outlasts it. KFP's default is one hour.
_RETRY_WINDOW = "720h"

# Only these steps get the keys, which keeps them from the pods that decode strangers' videos.
_S3_STEPS = ("fetch", "push")
_TOKENS = ("HF_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")


def configure(task: dsl.PipelineTask, step: str, cluster: Cluster) -> None:
    pod = cluster.pods[step]
    task.set_container_image(cluster.image)
    # KFP's cache sees a path, not the files under it. The stages have caches that are keyed by content.
    task.set_caching_options(False)
    if pod.retries:
        task.set_retry(pod.retries, "10s", backoff_max_duration=_RETRY_WINDOW, policy=cluster.retry_policy)
    kubernetes.set_security_context(task, run_as_user=USER, run_as_group=USER, run_as_non_root=True)
    kubernetes.add_pod_label(task, "app.kubernetes.io/name", "vidcap-step")  # the network policies admit this label
    _place(task, pod, cluster.gpu_resource)
    _mount(task, cluster)
    _connect(task, step)


def _place(task: dsl.PipelineTask, pod: Pod, gpu_resource: str) -> None:
    cpu = f"{round(pod.cpu * 1000)}m"
    task.set_cpu_request(cpu).set_cpu_limit(cpu)  # workers count their cores by the limit
    task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.gpus:
        task.set_accelerator_type(gpu_resource).set_accelerator_limit(pod.gpus)
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory", size_limit=pod.shared_memory)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **asdict(toleration))
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)


def _mount(task: dsl.PipelineTask, cluster: Cluster) -> None:
    kubernetes.mount_pvc(task, cluster.claim, cluster.mount)
    task.set_env_variable(VOLUME_VARIABLE, cluster.mount)
    for variable, folder in {"HF_HOME": "huggingface", "TORCH_HOME": "torch", "NUMBA_CACHE_DIR": "numba"}.items():
        task.set_env_variable(variable, f"{cluster.mount}/cache/{folder}")


def _connect(task: dsl.PipelineTask, step: str) -> None:
    kubernetes.use_config_map_as_env(task, "vidcap", _same("MLFLOW_TRACKING_URI"))
    kubernetes.use_secret_as_env(task, "vidcap-tokens", _same(*_TOKENS), optional=True)
    if step in _S3_STEPS:
        kubernetes.use_config_map_as_env(task, "vidcap", _same("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION"), optional=True)
        kubernetes.use_secret_as_env(task, "vidcap-s3", _same("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}
