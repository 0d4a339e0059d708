"""The data that a demonstrator's Warp functions work on.

Positions are in the world frame. The gripper's position is that of its *pinch point*, midway between the finger pads.
Its *closure* runs from 0 (open) to 1 (closed).
"""

import warp as wp

from ocbench_data.sim.rng import Rng
from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams

NO_SUBTASK = -1
"""The `Subtask.kind` of a demonstrator that has nothing to do."""

Details = wp.types.vector(14, wp.float32)


@wp.struct
class Subtask:
    """One piece of a task, such as moving a block or pressing a button. Each becomes a segment of the dataset."""

    kind: int  # an index into the family's `DemonstratorSpec.subtasks`, or `NO_SUBTASK`
    item: int  # the index of the block, disk, button or slider that it acts on
    position: wp.vec3  # where the item should go, or where to press [m]
    yaw: float  # the yaw that the item should have [rad]
    details: Details  # any further numbers that this kind needs
    is_mistake: bool  # whether it was chosen as a deliberate mistake


@wp.struct
class Waypoint:
    """A pose that the gripper should pass through."""

    time: float  # since the plan began [s]; until `finish_plan` has run, since the waypoint before
    position: wp.vec3  # [m]
    velocity: wp.vec3  # [m/s]
    rotation: wp.quat  # (x, y, z, w)
    closure: float  # 0 to 1
    flags: int  # a union of the flags in `plan.py`, such as `STOP | WAIT`
    early_bend: wp.vec3  # how far the path to this waypoint bends away from the spline, near its start [m]
    late_bend: wp.vec3  # likewise, near its end [m]


@wp.struct
class Plan:
    """The settings of the present plan and the progress through it. Its waypoints are in a separate array."""

    count: int  # the number of waypoints
    next: int  # the index of the waypoint being approached; `count` once the plan has ended
    overflowed: bool  # whether a skill added more waypoints than there is room for
    retries: int  # how often this subtask has been planned again after a missed grasp
    time_jitter: float  # the most by which a waypoint's time is shifted at random, as a multiple of the pace
    settle_time: float  # how long to wait after the last waypoint for the subtask to be achieved [s]
    item_height: float  # the height of the subtask's item when the plan was made [m]
    clearance: float  # Markovian controllers rise to this height before they move sideways, unless it is 0 [m]


@wp.struct
class GripperTarget:
    """Where a controller wants the gripper to be after this step."""

    position: wp.vec3  # [m]
    rotation: wp.quat  # (x, y, z, w)
    closure: float  # 0 to 1


@wp.struct
class DemonstratorParams:
    """The `Knobs` as kernels read them. All worlds share them."""

    pace: wp.vec2  # the range from which each episode draws its pace [s]
    mistake_probability: wp.vec2  # the range from which each episode draws it
    variety: float  # the factor on the width of every range from which a motion is drawn
    slip: float  # the factor on the deliberate error in putting an object down; 0 where the knob does not apply
    markovian: bool  # whether the subtask is planned afresh at every step
    memoryless: bool  # whether the subtask is also chosen afresh at every step, as the oracle does


@wp.struct
class DemonstratorContext:
    """Everything about one world's demonstrator during one step. Functions take it by reference, as `ctx`."""

    task: TaskParams
    state: State  # of all the worlds
    w: int  # the index of this world
    rng: Rng  # this world's random stream
    params: DemonstratorParams
    gripper: wp.transform  # the gripper's measured position `.p` [m] and rotation `.q`
    pace: float  # this episode's time scale T, of which all planned durations are multiples [s]
    mistake_probability: float  # this episode's chance of a wrong subtask at each choice
    subtask: Subtask  # the one in progress
    subtask_start: int  # the step at which it was chosen
    plan: Plan
    waypoints: wp.array[Waypoint]  # (MAX_WAYPOINTS,), of which the first `plan.count` are in use


@wp.struct
class NoMemory:
    """The memory of a demonstrator or controller that keeps nothing between steps."""

    unused: int


@wp.func
def make_subtask(kind: int, item: int, position: wp.vec3, yaw: float) -> Subtask:
    """Return a subtask that has no details and is not a mistake."""
    return Subtask(kind, item, position, yaw, Details(), False)


@wp.func
def no_subtask() -> Subtask:
    """Return the placeholder which says that there is nothing to do. The gripper then keeps still."""
    return make_subtask(NO_SUBTASK, 0, wp.vec3(), 0.0)


@wp.func
def as_mistake(subtask: Subtask) -> Subtask:
    """Return a copy of a subtask that is labelled as a deliberate mistake."""
    return Subtask(subtask.kind, subtask.item, subtask.position, subtask.yaw, subtask.details, True)
