"""The hanoi family: the Tower of Hanoi, with disks that are threaded onto three pegs.

A task's `size` is its number of disks. In number 2, the pegs are placed at random.

The figures come from Table 5 of the benchmark's paper: its dataset's number of `episodes`, and its demonstrator's
`score` in percent and mean episode `length` in steps. A task's lite form is controlled at 10 Hz in place of 50 Hz.
"""

from ocbench_data.tasks.registry import PaperResult, register_task

GOAL = "Move the tower to an outer peg, never putting a disk on a smaller one."

register_task(
    family="hanoi",
    package=__name__,
    variant="single",
    number=1,
    size=1,
    goal=GOAL,
    episodes=10_000,
    step_limit=1000,
    paper=PaperResult(score=100, length=707),
    lite_step_limit=300,
    lite_paper=PaperResult(score=100, length=142),
)
register_task(
    family="hanoi",
    package=__name__,
    variant="single",
    number=2,
    size=1,
    goal=GOAL,
    episodes=10_000,
    step_limit=1000,
    paper=PaperResult(score=99, length=712),
    lite_step_limit=300,
    lite_paper=PaperResult(score=97, length=146),
)
register_task(
    family="hanoi",
    package=__name__,
    variant="double",
    number=1,
    size=2,
    goal=GOAL,
    episodes=30_000,
    step_limit=3000,
    paper=PaperResult(score=71, length=2595),
    lite_step_limit=900,
    lite_paper=PaperResult(score=94, length=507),
)
register_task(
    family="hanoi",
    package=__name__,
    variant="double",
    number=2,
    size=2,
    goal=GOAL,
    episodes=30_000,
    step_limit=3000,
    paper=PaperResult(score=69, length=2615),
    lite_step_limit=900,
    lite_paper=PaperResult(score=89, length=516),
)
register_task(
    family="hanoi",
    package=__name__,
    variant="triple",
    number=1,
    size=3,
    goal=GOAL,
    episodes=100_000,
    step_limit=7000,
    paper=PaperResult(score=58, length=6182),
    lite_step_limit=2100,
    lite_paper=PaperResult(score=75, length=1225),
)
register_task(
    family="hanoi",
    package=__name__,
    variant="triple",
    number=2,
    size=3,
    goal=GOAL,
    episodes=100_000,
    step_limit=7000,
    paper=PaperResult(score=53, length=6189),
    lite_step_limit=2100,
    lite_paper=PaperResult(score=70, length=1234),
)
