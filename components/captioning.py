"""The steps of the captioning pipeline as components. `launch` is the pipeline run's id."""

from kfp import dsl

from vidcap.components.declaring import component


@component
def survey(
    launch: str,
    videos: str,
    out: str,
    model: str,
    name: str,
    category: str,
    every: float,
    shots: bool,
    explain: bool,
    other_versions: str,
    shards: int,
) -> list[int]:
    """Pin the model's version and list the videos. Returns the shards' numbers."""
    from vidcap.components.launch import step
    from vidcap.errors import VidcapError
    from vidcap.settings.schema import from_plain
    from vidcap.stages import sharded_captioning

    with step(launch, "survey") as layout:
        if shards < 1:
            raise VidcapError(f"The parameter 'shards' must be at least 1, not {shards}.")
        options = {"category": category.strip() or None, "every": every or None, "shots": shots, "explain": explain}
        texts = {"videos": videos, "out": out, "model": model, "name": name, "other_versions": other_versions}
        fields = {key: text.strip() for key, text in texts.items()}
        sharded_captioning.survey(layout, from_plain(sharded_captioning.Request, fields | {"options": options}))
    return list(range(int(shards)))


@component
def caption(launch: str, index: int, count: int) -> None:
    """Caption those of one share of the videos that are new or changed."""
    from vidcap.components.launch import step
    from vidcap.stages.sharded_captioning import caption_shard

    with step(launch, f"caption-{int(index)}") as layout:
        caption_shard(layout, int(index), int(count))  # KFP carries every number as a float


@component
def merge(launch: str, counts: dsl.Output[dsl.Metrics]) -> None:
    """Put the shards' rows into the table, and clear the run's folder."""
    import shutil

    from vidcap.components.launch import step
    from vidcap.stages import sharded_captioning

    with step(launch, "merge") as layout:
        for name, count in sharded_captioning.merge(layout).items():
            counts.log_metric(name, count)
    shutil.rmtree(layout.outputs, ignore_errors=True)
