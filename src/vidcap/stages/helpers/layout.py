"""Where a run's folders are. Both engines use this layout, under different roots."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    outputs: Path  # one folder for each stage of one run
    state: Path  # what outlives runs and only saves time: the per-clip cache, checkpoints, remembered hashes
    workspace: Path  # holds MLflow's store, unless MLFLOW_TRACKING_URI is set

    @classmethod
    def of_workspace(cls, workspace: Path) -> "Layout":
        workspace = workspace.absolute()
        return cls(workspace / "outputs", workspace / "state", workspace)

    def output(self, stage: str, item: str = "") -> Path:
        """The folder of a stage, or of one feature or generator of `extract` and `generator`."""
        return self.outputs / stage / item

    def network(self, name: str) -> Path:
        return self.output(name) if name == "evaluator" else self.output("generator", name)

    @property
    def demo(self) -> Path:
        return self.workspace / "demo"
