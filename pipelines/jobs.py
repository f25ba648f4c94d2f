"""A job for a cluster, whose data is on the volume or in S3 and never on the machine that submits it."""

import json
from dataclasses import replace
from typing import Any

from vidcap.components.form import reachable
from vidcap.pipelines.cluster import Cluster
from vidcap.recipes.job import Job, caption_files, make_job, named_paths
from vidcap.stages.fetch import is_url


def make_cluster_job(cluster: Cluster, **options: Any) -> Job:
    """`make_job`, but s3:// URLs stay URLs, and a path that no pod could open is refused."""
    features = named_paths(options.get("features", ()))
    urls = [f"features.{name}.path={json.dumps(path)}" for name, path in features.items() if is_url(path)]
    job = make_job(overrides=[*urls, *options.pop("overrides", ())], **options)
    job = replace(
        job,
        videos=options.get("videos") or None,
        captions=caption_files(options.get("videos"), options.get("captions", ()))[0],
        remote=job.remote or cluster.remote,
    )
    return reachable(job, cluster.mount)
