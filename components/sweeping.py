"""The steps of a sweep as components. `launch` is the pipeline run's id."""

from kfp import dsl

from vidcap.components.declaring import component


@component
def divide(launch: str, search: str) -> None:
    """Divide the training clips into those that trials learn from and those that judge them."""
    import json

    from vidcap.components.launch import step
    from vidcap.settings.schema import from_plain
    from vidcap.sweeps import steps
    from vidcap.sweeps.space import Search

    with step(launch, "divide") as layout:
        steps.begin(layout, from_plain(Search, json.loads(search)))


@component
def trial(launch: str, number: int) -> None:
    """Train and score the settings that Optuna chooses from the earlier rounds."""
    from vidcap.components.launch import step
    from vidcap.sweeps import steps

    with step(launch, f"trial-{int(number)}") as layout:
        steps.run_trial(layout, int(number))  # KFP carries every number as a float


@component
def repeat(launch: str, number: int) -> None:
    """Train the winner or a rival with a new seed."""
    from vidcap.components.launch import step
    from vidcap.sweeps import steps

    with step(launch, f"repeat-{int(number)}") as layout:
        steps.run_repeat(layout, int(number))


@component
def choose(launch: str, outcome: dsl.Output[dsl.Markdown]) -> None:
    """Record the search, and plan the later stages with the winner's settings."""
    from pathlib import Path

    from vidcap.components.launch import step
    from vidcap.stages.wiring import start
    from vidcap.sweeps import steps
    from vidcap.sweeps.space import describe

    with step(launch, "choose") as layout:
        settings = steps.conclude(layout)
        start(steps.winning_job(steps.given_job(layout), settings), layout, launch)
        lines = [f"The winner: `{describe(settings)}`", *steps.summary(steps.OUTCOME.read(layout))]
        Path(outcome.path).write_text("\n\n".join(lines) + "\n", "utf-8")
