"""A job for a cluster, whose data is on the volume or in S3 and never on the machine that submits it."""

import json
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from vidcap.errors import VidcapError
from vidcap.pipelines.cluster import Cluster
from vidcap.recipes.job import Job, caption_files, make_job, named_paths, refuse_secrets
from vidcap.stages.fetch import is_url, map_paths


def make_cluster_job(cluster: Cluster, **options: Any) -> Job:
    """`make_job`, but s3:// URLs stay URLs, and a path that no pod could open is refused."""
    features = named_paths(options.get("features", ()))
    urls = [f"features.{name}.path={json.dumps(path)}" for name, path in features.items() if is_url(path)]
    job = make_job(overrides=[*urls, *options.pop("overrides", ())], **options)
    job = replace(
        job,
        videos=options.get("videos") or None,
        captions=caption_files(options.get("videos"), options.get("captions", ()))[0],
        remote=job.remote or f"s3://{cluster.bucket}/features",
    )

    for source in job.sources():
        refuse_secrets(source)

    def checked(path: str) -> str:
        if is_url(path) or PurePosixPath(path).is_relative_to(cluster.mount):
            return path
        raise VidcapError(f"No pod can open {path}. Give an s3:// URL, or a path on the volume, under {cluster.mount}.")

    for feature in job.recipe.features.values():
        if not feature.NEEDS_VIDEO:
            checked(next(iter(feature.sources().values())))
    if job.remote and "://" not in job.remote:
        checked(job.remote)
    return map_paths(job, checked)
