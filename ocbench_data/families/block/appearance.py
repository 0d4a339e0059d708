"""What the block tasks look like: coloured blocks, seen by the default cameras, with their goals marked in videos."""

from ocbench_data.families.block.scene import STACK, goal_of
from ocbench_data.tasks.cubes import TOLERANCE
from ocbench_data.tasks.family import make_task_params
from ocbench_data.tasks.registry import Task
from ocbench_data.view.appearance import Appearance, Goal
from ocbench_data.view.objects import draw_blocks


def goals(task: Task) -> list[Goal]:
    """Return the goal that the rules give each block. A tower may be built anywhere, so that task has none."""
    if task.number == STACK:
        return []
    params = make_task_params(task, coverage=1.0)
    return [Goal(f"block_{block}", tuple(goal_of(params, block)), TOLERANCE) for block in range(task.size)]


APPEARANCE = Appearance(draw_objects=draw_blocks, goals=goals)
