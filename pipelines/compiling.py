"""What every pipeline does in the same way: its steps, its deadline and its YAML."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import compiler, dsl

from vidcap.pipelines.cluster import Cluster, seconds
from vidcap.pipelines.pods import configure


def add_step(
    cluster: Cluster, component: Any, *upstream: dsl.PipelineTask, pod: str = "", **inputs: Any
) -> dsl.PipelineTask:
    """A task with the settings of `pod`, or else of its component's name. It gets the run's id as `launch`."""
    task = component(launch=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs).after(*upstream)
    configure(task, pod or component.name, cluster)
    return task


def as_pipeline(name: str, cluster: Cluster) -> Callable[[Callable[..., Any]], Any]:
    """`dsl.pipeline`, with the run's deadline. Only that ends a pod that no node takes."""
    config = dsl.PipelineConfig(active_deadline_seconds=seconds(cluster.deadline) if cluster.deadline else None)

    def build(function: Callable[..., Any]) -> Any:
        # KFP inspects the whole call stack for each setting of a task, which can take seconds. A new thread's is short.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(dsl.pipeline, function, name=name, pipeline_config=config).result()

    return build


def to_yaml(pipeline: Any) -> str:
    """The pipeline as the YAML that KFP takes: its graph, then its Kubernetes settings."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(path))
        return path.read_text(encoding="utf-8")
