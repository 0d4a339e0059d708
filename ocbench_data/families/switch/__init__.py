"""The switch family: the Lights Out puzzle, on a square board of push buttons.

A task's `size` is the number of buttons along one side. In number 2, some buttons are absent.

The figures come from Table 5 of the benchmark's paper: its dataset's number of `episodes`, and its demonstrator's
`score` in percent and mean episode `length` in steps. A task's lite form is controlled at 10 Hz in place of 50 Hz.
"""

from ocbench_data.tasks.registry import PaperResult, register_task

GOAL = "Press buttons until all have the same colour."

register_task(
    family="switch",
    package=__name__,
    variant="3x3",
    number=1,
    size=3,
    goal=GOAL,
    episodes=10_000,
    step_limit=1500,
    paper=PaperResult(score=11, length=1434),
    lite_step_limit=300,
    lite_paper=PaperResult(score=22, length=268),
)
register_task(
    family="switch",
    package=__name__,
    variant="3x3",
    number=2,
    size=3,
    goal=GOAL,
    episodes=10_000,
    step_limit=1500,
    paper=PaperResult(score=21, length=1353),
    lite_step_limit=300,
    lite_paper=PaperResult(score=34, length=244),
)
register_task(
    family="switch",
    package=__name__,
    variant="4x4",
    number=1,
    size=4,
    goal=GOAL,
    episodes=30_000,
    step_limit=1500,
    paper=PaperResult(score=9, length=1454),
    lite_step_limit=300,
    lite_paper=PaperResult(score=21, length=272),
)
register_task(
    family="switch",
    package=__name__,
    variant="4x4",
    number=2,
    size=4,
    goal=GOAL,
    episodes=30_000,
    step_limit=1500,
    paper=PaperResult(score=8, length=1464),
    lite_step_limit=300,
    lite_paper=PaperResult(score=18, length=277),
)
register_task(
    family="switch",
    package=__name__,
    variant="5x5",
    number=1,
    size=5,
    goal=GOAL,
    episodes=100_000,
    step_limit=4000,
    paper=PaperResult(score=5, length=3951),
    lite_step_limit=800,
    lite_paper=PaperResult(score=18, length=748),
)
register_task(
    family="switch",
    package=__name__,
    variant="5x5",
    number=2,
    size=5,
    goal=GOAL,
    episodes=100_000,
    step_limit=4000,
    paper=PaperResult(score=4, length=3957),
    lite_step_limit=800,
    lite_paper=PaperResult(score=16, length=755),
)
