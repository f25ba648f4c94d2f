"""The fields of a run's form in the KFP UI, which are laid over its `job` parameter."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from vidcap.components.launch import is_literal, unpack
from vidcap.errors import VidcapError
from vidcap.recipes.job import Job, caption_files, make_job, refuse_secrets
from vidcap.recipes.loading import load_recipe
from vidcap.settings.schema import from_plain, to_plain
from vidcap.stages.fetch import is_url, map_paths

NO_SEED = -1  # kfp.local cannot run a pipeline whose parameter defaults to None


def fields_of(job: Job) -> dict[str, Any]:
    """The form as it shows a job. Text that KFP would expand is left out, since the job carries it safely."""
    splits = job.reading.splits or ("",) * len(job.captions)
    captions = [f"{split}={path}" if split else path for split, path in zip(splits, job.captions, strict=True)]
    texts = {"videos": job.videos or "", "recipe": job.recipe.name, "name": job.model_name}
    fields: dict[str, Any] = {key: text for key, text in texts.items() if is_literal(text)}
    if job.captions != (job.videos,) and all(map(is_literal, captions)):
        fields["captions"] = captions
    return fields | {"seed": job.recipe.seed}


def fill(
    packed: str,
    videos: str = "",
    captions: Sequence[str] = (),
    recipe: str = "",
    seed: int = NO_SEED,
    name: str = "",
) -> Job:
    """The job with the fields that are not empty. With no job, the fields mean what `vidcap run`'s options do."""
    videos, recipe, name = videos.strip(), recipe.strip(), name.strip()
    if not all(isinstance(path, str) for path in captions):
        raise VidcapError("The parameter 'captions' takes a list of files, such as [\"s3://bucket/captions.json\"].")
    job = unpack(packed) if packed.strip() else make_job(demo=True)
    if videos or captions:
        job = _with_data(job, videos, captions)
        recipe = recipe or ("" if packed.strip() else "default")
    if recipe and recipe != job.recipe.name:
        job = replace(job, recipe=load_recipe(recipe, has_videos=job.demo or bool(job.videos)))
    if seed != NO_SEED:  # KFP carries every number as a float
        job = replace(job, recipe=from_plain(type(job.recipe), to_plain(job.recipe) | {"seed": int(seed)}))
    return replace(job, model_name=name or job.model_name)


def _with_data(job: Job, videos: str, captions: Sequence[str]) -> Job:
    job = replace(job, demo=False, videos=videos or job.videos, captions=_unless_beside_videos(job))
    if job.captions and not captions:
        return job
    if not job.videos and any(feature.NEEDS_VIDEO for feature in job.recipe.features.values()):
        raise VidcapError("These captions have no videos. Give the parameter 'videos' too.")
    files, reading = caption_files(job.videos, captions)
    return replace(job, captions=files, reading=replace(job.reading, splits=reading.splits))


def _unless_beside_videos(job: Job) -> tuple[str, ...]:
    return () if job.captions == (job.videos,) else job.captions


def reachable(job: Job, mount: str) -> Job:
    """The job, once it is known that a pod can open each of its paths."""

    def checked(path: str) -> str:
        if is_url(path) or PurePosixPath(path).is_relative_to(mount):
            return path
        raise VidcapError(f"No pod can open {path}. Give an s3:// URL, or a path on the volume, under {mount}.")

    for source in job.sources():
        refuse_secrets(source)
    for feature in job.recipe.features.values():
        if not feature.NEEDS_VIDEO:
            checked(next(iter(feature.sources().values())))
    if job.remote and "://" not in job.remote:
        checked(job.remote)
    return map_paths(job, checked)
