"""The pipeline that captions an archive in shards, with one version of a model."""

from typing import Any

from kfp import dsl

from vidcap.components import captioning
from vidcap.components.launch import is_literal
from vidcap.errors import VidcapError
from vidcap.pipelines.cluster import Cluster
from vidcap.pipelines.compiling import as_pipeline, to_yaml
from vidcap.pipelines.pods import configure, give_s3_keys
from vidcap.settings.sections import DEFAULT_NAME
from vidcap.stages.sharded_captioning import Request


def compile_captioning(cluster: Cluster, from_s3: bool = True) -> str:
    """Without `from_s3`, the pods that decode videos get no keys."""

    def step(component: Any, pod: str, **inputs: Any) -> dsl.PipelineTask:
        """`pod` names the step of the training pipeline whose pod's settings suit it."""
        task = component(launch=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **inputs)
        configure(task, pod, cluster)
        return task.set_env_variable("XDG_CACHE_HOME", f"{cluster.mount}/cache")  # the model is downloaded once

    @as_pipeline("vidcap-captioning", cluster)
    def pipeline(
        videos: str,
        out: str,
        model: str = "champion",
        name: str = DEFAULT_NAME,
        category: str = "",
        every: float = 0.0,
        shots: bool = False,
        explain: bool = False,
        other_versions: str = "refuse",
        shards: int = cluster.shards,
    ) -> None:
        """Caption the videos of an archive that are new or changed, and bring its table up to date.

        Args:
            videos: The folder of videos, as an s3:// URL or a path on the volume.
            out: The .csv, .json, .jsonl or .parquet table, as an s3:// URL or a path on the volume.
            model: An alias or a version. An alias is looked up once, at the start of a run.
            name: The registered model's name.
            category: The videos' category, for a model that was trained with categories.
            every: Caption each span of this many seconds; 0 means whole videos.
            shots: Find the cuts, and caption each shot.
            explain: Give the candidates and their scores.
            other_versions: What becomes of the unedited rows that another model wrote: refuse, keep or redo.
            shards: How many pods caption side by side.
        """
        form = {"videos": videos, "out": out, "model": model, "name": name, "other_versions": other_versions}
        options = {"category": category, "every": every, "shots": shots, "explain": explain}
        survey = step(captioning.survey, "fetch", shards=shards, **form, **options)
        with dsl.ParallelFor(survey.output, name="shards", parallelism=cluster.max_parallel_pods) as index:
            shard = step(captioning.caption, "shard", index=index, count=shards)
            if from_s3:
                give_s3_keys(shard)
        step(captioning.merge, "fetch").after(shard)

    return to_yaml(pipeline)


def parameters_of(request: Request, shards: int) -> dict[str, Any]:
    options = request.options
    texts = {key: getattr(request, key) for key in ("videos", "out", "model", "name", "other_versions")}
    texts["category"] = options.category or ""
    for text in (text for text in texts.values() if not is_literal(text)):
        raise VidcapError(
            f"Kubeflow could take part of '{text}' for a placeholder. Use a name with no $, braces or brackets."
        )
    return texts | {"every": options.every or 0.0, "shots": options.shots, "explain": options.explain, "shards": shards}
