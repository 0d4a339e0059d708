"""The bowling family: push a ball down a lane, for a score that counts the fallen pins.

A task's `size` is its number of pins.

The figures come from Table 5 of the benchmark's paper: its dataset's number of `episodes`, and its demonstrator's
`score` in percent and mean episode `length` in steps.
"""

from ocbench_data.tasks.registry import PaperResult, register_task

register_task(
    family="bowling",
    package=__name__,
    number=1,
    size=10,
    goal="Push the ball to knock down the pins.",
    episodes=10_000,
    step_limit=500,
    paper=PaperResult(score=30, length=500),
    scored_by_return=True,
)
