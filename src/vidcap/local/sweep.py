"""Run a sweep on this machine, one trial after another."""

from vidcap.local import engine
from vidcap.recipes.job import Job
from vidcap.stages.helpers.layout import Layout
from vidcap.stages.helpers.outputs import Result
from vidcap.sweeps import steps
from vidcap.sweeps.space import Search


def run(job: Job, search: Search, layout: Layout) -> tuple[steps.Outcome, Result]:
    """The search's outcome, and the result of the winner's run."""
    outcomes = []

    def choose(given: Job) -> Job:
        steps.begin(layout, search)
        for number in range(search.trials):
            steps.run_trial(layout, number)
        for index in range(steps.repeat_count(search)):
            steps.run_repeat(layout, index)
        winner = steps.winning_job(given, steps.conclude(layout))
        outcomes.append(steps.OUTCOME.read(layout))  # while the workspace is still ours
        return winner

    result = engine.run(job, layout, choose)
    return outcomes[0], result
