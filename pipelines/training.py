"""The graph of dvc.yaml as a Kubeflow pipeline, with extraction spread over shards."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import compiler, dsl

from vidcap.components import lifecycle, stages
from vidcap.components.launch import pack
from vidcap.pipelines.cluster import Cluster
from vidcap.pipelines.pods import configure
from vidcap.recipes.job import Job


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
            plan = step(stages.plan, job=fetch.output)
            validate = step(stages.validate, plan)
            codebooks = step(stages.codebooks, validate)
            with dsl.ParallelFor(begin.outputs["indices"], name="shards") as index:
                shard = step(stages.shard, codebooks, index=index, count=shards)
            with dsl.ParallelFor(begin.outputs["features"], name="features") as name:
                extract = step(stages.extract, shard, name=name)
            push = step(stages.push, extract)
            corpus = step(stages.corpus, extract)
            with dsl.ParallelFor(begin.outputs["generators"], name="generators") as name:
                generator = step(stages.generator, corpus, name=name)
            evaluator = step(stages.evaluator, corpus)
            ensemble = step(stages.ensemble, generator, evaluator)
            register = step(stages.register, ensemble, push)
            step(stages.promote, register)

    return pipeline


def compile_pipeline(cluster: Cluster, job: Job) -> str:
    """The pipeline as the YAML that KFP takes: its graph, then its Kubernetes settings."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        compiler.Compiler().compile(build_pipeline(cluster, job), str(path))
        return path.read_text(encoding="utf-8")
