"""The chamber family: move blocks into or out of a drawer, slide a window, and lock both with two buttons.

A task's `size` is its number of blocks. With two or three, task1 stows them in the drawer and task2 unpacks them. With
one block, task1 only opens the drawer and the window, task2 stows the block and task3 unpacks it.

The figures come from Table 5 of the benchmark's paper: its dataset's number of `episodes`, and its demonstrator's
`score` in percent and mean episode `length` in steps. A task's lite form is controlled at 10 Hz in place of 50 Hz.
"""

from ocbench_data.tasks.registry import PaperResult, register_task

STOW = "Put every block in the drawer and shut it, open the window, and lock both."
UNPACK = "Stack the blocks on the table, shut the drawer and the window, and lock both."

register_task(
    family="chamber",
    package=__name__,
    variant="easy",
    number=1,
    size=1,
    goal="Open the drawer and the window, and lock both.",
    episodes=10_000,
    step_limit=4000,
    paper=PaperResult(score=96, length=1969),
    lite_step_limit=500,
    lite_paper=PaperResult(score=96, length=211),
)
register_task(
    family="chamber",
    package=__name__,
    variant="easy",
    number=2,
    size=1,
    goal="Put the block in the drawer and shut it, open the window, and lock both.",
    episodes=10_000,
    step_limit=4000,
    paper=PaperResult(score=65, length=3295),
    lite_step_limit=500,
    lite_paper=PaperResult(score=82, length=359),
)
register_task(
    family="chamber",
    package=__name__,
    variant="easy",
    number=3,
    size=1,
    goal="Put the block on the table, shut the drawer and the window, and lock both.",
    episodes=10_000,
    step_limit=4000,
    paper=PaperResult(score=58, length=3378),
    lite_step_limit=500,
    lite_paper=PaperResult(score=72, length=378),
)
register_task(
    family="chamber",
    package=__name__,
    variant="medium",
    number=1,
    size=2,
    goal=STOW,
    episodes=30_000,
    step_limit=5000,
    paper=PaperResult(score=58, length=4289),
    lite_step_limit=600,
    lite_paper=PaperResult(score=74, length=467),
)
register_task(
    family="chamber",
    package=__name__,
    variant="medium",
    number=2,
    size=2,
    goal=UNPACK,
    episodes=30_000,
    step_limit=5000,
    paper=PaperResult(score=44, length=4468),
    lite_step_limit=600,
    lite_paper=PaperResult(score=59, length=502),
)
register_task(
    family="chamber",
    package=__name__,
    variant="hard",
    number=1,
    size=3,
    goal=STOW,
    episodes=100_000,
    step_limit=5500,
    paper=PaperResult(score=42, length=5028),
    lite_step_limit=700,
    lite_paper=PaperResult(score=65, length=578),
)
register_task(
    family="chamber",
    package=__name__,
    variant="hard",
    number=2,
    size=3,
    goal=UNPACK,
    episodes=100_000,
    step_limit=5500,
    paper=PaperResult(score=42, length=4903),
    lite_step_limit=700,
    lite_paper=PaperResult(score=60, length=569),
)
