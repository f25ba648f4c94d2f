"""The graph of the stages as a Kubeflow pipeline, with extraction spread over shards."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kfp import dsl

from vidcap.components import lifecycle, stages
from vidcap.components.form import NO_SEED
from vidcap.components.launch import pack
from vidcap.pipelines.cluster import Cluster
from vidcap.pipelines.compiling import add_step, as_pipeline, to_yaml
from vidcap.pipelines.pods import name_workflow
from vidcap.recipes.job import Job
from vidcap.stages.graph import STAGES

AddSteps = Callable[..., dsl.PipelineTask]  # it adds steps after the given ones, and returns the last


def build_pipeline(
    cluster: Cluster, job: Job | None = None, title: str = "vidcap", before_training: AddSteps | None = None
) -> Any:
    """The pipeline for a cluster. `job` and the number of shards are only the defaults of two of its parameters."""
    default_job, step = pack(job) if job else "", partial(add_step, cluster)

    @as_pipeline(title, cluster)
    def pipeline(
        videos: str = "",
        captions: list[str] = [],  # noqa: B006 (KFP only copies it)
        recipe: str = "",
        seed: int = NO_SEED,
        name: str = "",
        shards: int = cluster.shards,
        job: str = default_job,
    ) -> None:
        """From captioned videos to a registered captioning model. With no data, it runs the demo.

        Args:
            videos: The folder of videos, as an s3:// URL or a path on the volume.
            captions: The caption files, each as FILE or SPLIT=FILE. With none, the captions are beside the videos.
            recipe: A built-in recipe's name, or a YAML file on the volume.
            seed: The seed, or -1 for the recipe's own.
            name: The registered model's name.
            shards: How many pods extract features side by side.
            job: All settings as JSON, as `vidcap submit` writes them. The other fields override it unless empty.
        """
        form = {"videos": videos, "captions": captions, "recipe": recipe, "seed": seed, "name": name}
        # No deadline ends an exit handler that cannot start, so `begin` first proves the image and the volume.
        begin = step(lifecycle.begin, job=job, shards=shards, remote=cluster.remote, **form)
        finish = step(lifecycle.finish, keep_outputs=cluster.keep_outputs)
        name_workflow(finish)
        with dsl.ExitHandler(finish, name="stages"):
            fetch = step(stages.fetch, step(lifecycle.track, begin, mlflow_url=cluster.mlflow_url))
            _add_stages(cluster, begin, step(stages.plan, job=fetch.output), shards, before_training)

    return pipeline


def _add_stages(
    cluster: Cluster, begin: dsl.PipelineTask, plan: dsl.PipelineTask, shards: int, before_training: AddSteps | None
) -> None:
    step, limit, tasks = partial(add_step, cluster), cluster.max_parallel_pods, {"plan": plan}
    for stage in STAGES:
        # KFP can limit only a loop, so under a limit each stage also waits for the one before it.
        after = dict.fromkeys([*stage.after, list(tasks)[-1]]) if limit else stage.after
        component, upstream = getattr(stages, stage.name), [tasks[name] for name in after]
        if stage.name == "extract":  # the shards fill the per-clip cache, and the stage then only gathers
            with dsl.ParallelFor(begin.outputs["indices"], name="shards", parallelism=limit) as index:
                upstream = [step(stages.shard, *upstream, index=index, count=shards)]
        if stage.name == "corpus" and before_training:  # they may change the plan, so no step runs beside them
            upstream = [before_training(*upstream, tasks["push"])]
        if stage.for_each:
            with dsl.ParallelFor(begin.outputs[stage.for_each], name=stage.for_each, parallelism=limit) as name:
                tasks[stage.name] = step(component, *upstream, name=name)
        else:
            tasks[stage.name] = step(component, *upstream)


def compile_pipeline(cluster: Cluster, job: Job | None = None) -> str:
    return to_yaml(build_pipeline(cluster, job))
