"""The rules that most families share: the bounds of the workspace, and a reward that is paid only on success."""

import warp as wp

from ocbench_data.outcome import Outcome
from ocbench_data.sim.geometry import within_box
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.family import StepResult, TaskParams

WORKSPACE_LOW = wp.constant(wp.vec3(0.10, -0.65, 0.02))
WORKSPACE_HIGH = wp.constant(wp.vec3(0.75, 0.65, 0.45))
"""The corners of the box within which demonstrators keep the gripper, world frame [m]. A policy may leave it."""
WORKSPACE_MARGIN = 0.2
"""How far outside the workspace an object may be before its episode ends as unhealthy [m]."""


@wp.func
def bodies_are_healthy(task: TaskParams, state: State, w: int) -> bool:
    """Return whether the `task.size` free bodies of world `w` are all in or near the workspace."""
    margin = wp.vec3(WORKSPACE_MARGIN)
    for body in range(task.size):
        if not within_box(body_position(state, w, body), WORKSPACE_LOW - margin, WORKSPACE_HIGH + margin):
            return False
    return True


@wp.func
def sparse_reward(healthy: bool, failed: bool, solved: bool) -> StepResult:
    """Return the result of a step in a task that pays 1 for success and otherwise nothing.

    Success ends the episode at once: nothing has to be released or come to rest.

    Args:
        healthy: Whether every object is still in the scene. If not, the other two arguments are ignored.
        failed: Whether a rule of the task has been broken. If so, `solved` is ignored.
        solved: Whether the goal holds.
    """
    if not healthy:
        return StepResult(int(Outcome.UNHEALTHY), 0.0)
    if failed:
        return StepResult(int(Outcome.FAILURE), 0.0)
    if solved:
        return StepResult(int(Outcome.SUCCESS), 1.0)
    return StepResult(int(Outcome.RUNNING), 0.0)
