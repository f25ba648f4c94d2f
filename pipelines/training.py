"""The graph of the stages as a Kubeflow pipeline, with extraction spread over shards."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import compiler, dsl

from vidcap.components import lifecycle, stages
from vidcap.components.launch import pack
from vidcap.pipelines.cluster import Cluster
from vidcap.pipelines.pods import configure
from vidcap.recipes.job import Job
from vidcap.stages.graph import STAGES


def build_pipeline(cluster: Cluster, job: Job) -> Any:
    """The pipeline for a cluster. `job` and the number of shards are only the defaults of its two parameters."""
    default_job = pack(job)

    def step(component: Any, *upstream: dsl.PipelineTask, **inputs: Any) -> dsl.PipelineTask:
        task = component(launch=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs).after(*upstream)
        configure(task, component.name, cluster)
        return task

    @dsl.pipeline(name="vidcap")
    def pipeline(job: str = default_job, shards: int = cluster.shards) -> None:
        """From captioned videos to a registered captioning model.

        Args:
            job: The data, the recipe and its seed, as JSON.
            shards: How many pods extract features side by side.
        """
        begin = step(lifecycle.begin, job=job, shards=shards, mlflow_url=cluster.mlflow_url)
        with dsl.ExitHandler(step(lifecycle.finish, job=job, keep_outputs=cluster.keep_outputs), name="stages"):
            fetch = step(stages.fetch, job=job)
            tasks = {"plan": step(stages.plan, job=fetch.output)}
            for stage in STAGES:
                component, upstream = getattr(stages, stage.name), [tasks[name] for name in stage.after]
                if stage.name == "extract":  # the shards fill the per-clip cache, and the stage then only gathers
                    with dsl.ParallelFor(begin.outputs["indices"], name="shards") as index:
                        upstream = [step(stages.shard, *upstream, index=index, count=shards)]
                if stage.for_each:
                    with dsl.ParallelFor(begin.outputs[stage.for_each], name=stage.for_each) as name:
                        tasks[stage.name] = step(component, *upstream, name=name)
                else:
                    tasks[stage.name] = step(component, *upstream)

    return pipeline


def compile_pipeline(cluster: Cluster, job: Job) -> str:
    """The pipeline as the YAML that KFP takes: its graph, then its Kubernetes settings."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(build_pipeline(cluster, job), str(path))
        return path.read_text(encoding="utf-8")
