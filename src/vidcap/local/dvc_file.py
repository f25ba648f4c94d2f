"""The graph of the stages as a dvc.yaml. `python -m vidcap.local.dvc_file` prints it."""

from typing import Any

import yaml

from vidcap.stages.graph import STAGES
from vidcap.stages.helpers.outputs import ITEM
from vidcap.stages.wiring import key_file

_HEADER = """\
# Generated from vidcap/stages/graph.py. A stage's settings, code and weights reach DVC as a small file under
# outputs/plan/keys, which changes only when that stage must run again.
"""


def dvc_yaml() -> str:
    stages = {"plan": _entry("plan", [], cached=False)}
    for stage in STAGES:
        reads = [key_file(stage), *stage.reads] if stage.cached else stage.reads
        entry = _entry(f"{stage.name}/{ITEM}" if stage.for_each else stage.name, list(reads), stage.cached)
        stages[stage.name] = {"foreach": f"${{job.recipe.{stage.for_each}}}", "do": entry} if stage.for_each else entry
    return _HEADER + yaml.safe_dump({"stages": stages}, sort_keys=False)


def _entry(output: str, reads: list[object], cached: bool) -> dict[str, Any]:
    entry = {"cmd": f"${{launcher}} stage {output.replace('/', ' ')}", "deps": [f"outputs/{read}" for read in reads]}
    if cached:
        return entry | {"outs": [f"outputs/{output}"]}
    return entry | {"always_changed": True, "outs": [{f"outputs/{output}": {"cache": False}}]}


if __name__ == "__main__":
    print(dvc_yaml(), end="")
