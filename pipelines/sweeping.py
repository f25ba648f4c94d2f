"""The training pipeline with a sweep after its extraction. The trials of a round run as pods side by side."""

from functools import partial

from kfp import dsl

from vidcap.components import sweeping
from vidcap.components.launch import pack
from vidcap.pipelines.cluster import Cluster
from vidcap.pipelines.compiling import add_step, to_yaml
from vidcap.pipelines.training import build_pipeline
from vidcap.sweeps.space import Search
from vidcap.sweeps.steps import repeat_count


def compile_sweep(cluster: Cluster, search: Search) -> str:
    """The search is compiled in, since its rounds are the pipeline's shape."""
    return to_yaml(build_pipeline(cluster, title="vidcap-sweep", before_training=partial(_add_search, cluster, search)))


def _add_search(cluster: Cluster, search: Search, *upstream: dsl.PipelineTask) -> dsl.PipelineTask:
    step = partial(add_step, cluster)
    last = step(sweeping.divide, *upstream, pod="extract", search=pack(search))
    loops = [(sweeping.trial, f"round-{at}", numbers) for at, numbers in enumerate(search.rounds, 1)]
    for component, name, numbers in (*loops, (sweeping.repeat, "repeats", range(repeat_count(search)))):
        with dsl.ParallelFor(list(numbers), name=name, parallelism=cluster.max_parallel_pods) as number:
            last = step(component, last, pod="generator", number=number)
    return step(sweeping.choose, last, pod="plan")
