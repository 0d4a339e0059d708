"""The block family: pick up blocks and put them on goals, into a tower or into a wall.

A task's `size` is its number of blocks. Its `number` chooses the goal: 2 is a tower, 3 is a wall, and any other gives
each block a fixed goal on the table.

The figures come from Table 5 of the benchmark's paper: its dataset's number of `episodes`, and its demonstrator's
`score` in percent and mean episode `length` in steps. A task's lite form is controlled at 10 Hz in place of 50 Hz.
"""

from ocbench_data.tasks.registry import PaperResult, register_task

PLACE = "Move each block to its own goal."
STACK = "Stack the blocks anywhere."

register_task(
    family="block",
    package=__name__,
    variant="single",
    number=1,
    size=1,
    goal="Move the block to its goal.",
    episodes=10_000,
    step_limit=1250,
    paper=PaperResult(score=88, length=729),
    lite_step_limit=200,
    lite_paper=PaperResult(score=97, length=77),
)
register_task(
    family="block",
    package=__name__,
    variant="double",
    number=1,
    size=2,
    goal=PLACE,
    episodes=30_000,
    step_limit=2500,
    paper=PaperResult(score=79, length=1779),
    lite_step_limit=400,
    lite_paper=PaperResult(score=95, length=194),
)
register_task(
    family="block",
    package=__name__,
    variant="double",
    number=2,
    size=2,
    goal=STACK,
    episodes=30_000,
    step_limit=2500,
    paper=PaperResult(score=88, length=1512),
    lite_step_limit=400,
    lite_paper=PaperResult(score=98, length=160),
)
register_task(
    family="block",
    package=__name__,
    variant="triple",
    number=1,
    size=3,
    goal=PLACE,
    episodes=100_000,
    step_limit=3750,
    paper=PaperResult(score=72, length=2873),
    lite_step_limit=600,
    lite_paper=PaperResult(score=94, length=316),
)
register_task(
    family="block",
    package=__name__,
    variant="triple",
    number=2,
    size=3,
    goal=STACK,
    episodes=100_000,
    step_limit=3750,
    paper=PaperResult(score=72, length=2791),
    lite_step_limit=600,
    lite_paper=PaperResult(score=89, length=321),
)
register_task(
    family="block",
    package=__name__,
    variant="quadruple",
    number=1,
    size=4,
    goal=PLACE,
    episodes=100_000,
    step_limit=5000,
    paper=PaperResult(score=65, length=4057),
    lite_step_limit=800,
    lite_paper=PaperResult(score=93, length=455),
)
register_task(
    family="block",
    package=__name__,
    variant="quadruple",
    number=2,
    size=4,
    goal=STACK,
    episodes=100_000,
    step_limit=5000,
    paper=PaperResult(score=60, length=4033),
    lite_step_limit=800,
    lite_paper=PaperResult(score=80, length=489),
)
register_task(
    family="block",
    package=__name__,
    variant="quadruple",
    number=3,
    size=4,
    goal="Build a two by two wall.",
    episodes=100_000,
    step_limit=5000,
    paper=PaperResult(score=33, length=4528),
    lite_step_limit=800,
    lite_paper=PaperResult(score=52, length=629),
)
