"""What every pipeline does in the same way: its steps, its deadline and its YAML."""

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


def pipeline_config(cluster: Cluster) -> dsl.PipelineConfig:
    """Only the run's deadline ends a pod that no node takes."""
    return dsl.PipelineConfig(active_deadline_seconds=seconds(cluster.deadline) if cluster.deadline else None)


def to_yaml(pipeline: Any) -> str:
    """The pipeline as the YAML that KFP takes: its graph, then its Kubernetes settings."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(path))
        return path.read_text(encoding="utf-8")
