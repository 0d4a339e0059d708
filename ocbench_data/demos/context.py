"""One demonstrator at work: what it knows, what it intends, and how it draws its motions."""

import warp as wp

from ocbench_data.sim.geometry import horizontal_distance
from ocbench_data.sim.rng import Permutation, Rng, bernoulli, uniform_symmetric
from ocbench_data.sim.state import State, body_position, gripper_closure
from ocbench_data.tasks.family import Setup

NOTHING = -1
"""The kind of subtask of a demonstrator that has nothing left to do."""

Details = wp.types.vector(14, wp.float32)


@wp.struct
class Subtask:
    kind: int  # an index into the strategy's `subtasks`
    item: int  # the block, disk, button or slider
    position: wp.vec3
    yaw: float
    details: Details  # whatever else this kind needs
    is_mistake: bool


@wp.struct
class Waypoint:
    time: float  # since the plan began [s]
    position: wp.vec3  # of the pinch point, world frame [m]
    velocity: wp.vec3
    rotation: wp.quat
    closure: float
    flags: int
    early_bulge: wp.vec3  # how the leg that ends here bows away from the spline
    late_bulge: wp.vec3


@wp.struct
class Aim:
    """Where the gripper should be now."""

    position: wp.vec3
    rotation: wp.quat
    closure: float


@wp.struct
class DemonstratorState:
    """What a demonstrator remembers from step to step."""

    # Drawn once per episode.
    pace: float  # the time scale T [s]
    mistake_probability: float
    order: Permutation  # in which to handle the blocks
    site: wp.vec3  # of a tower
    goal: int  # a peg or a colour

    todo: int  # the set of buttons still to press
    board: int  # the set of dark buttons when `todo` was last right

    subtask: Subtask
    began: int  # the step at which the subtask was chosen
    retries: int
    item_height: float  # when the plan was made [m]
    linger: float  # how long to wait after the plan for the subtask to come true [s]

    waypoints: int
    plan_overflowed: bool  # a skill added more waypoints than a plan has room for
    leg: int  # the waypoint being approached
    clock: float  # [s]
    time_jitter: float  # of the waypoints, in units of T
    clearance: float  # when resuming: rise to this height before moving sideways [m]


@wp.struct
class DemonstratorParams:
    """The knobs as kernels see them."""

    pace: wp.vec2
    mistake_probability: wp.vec2
    variety: float
    slip: float
    resuming: bool  # plan afresh at every step, and take the plan up wherever the state says
    forgetful: bool  # the oracle: start every step with a blank mind


@wp.struct
class DemonstratorContext:
    """Everything that skills and strategies work with. They take it by reference, as `me`."""

    setup: Setup
    state: State
    w: int
    rng: Rng
    params: DemonstratorParams
    memory: DemonstratorState
    plan: wp.array[Waypoint]
    gripper: wp.transform  # the measured pose of the pinch point


@wp.func
def vary(ctx: wp.ref[DemonstratorContext], low: float, high: float) -> float:
    """A parameter of a motion. The variety knob widens or narrows its range about the middle."""
    return (low + high) / 2.0 + uniform_symmetric(ctx.rng, (high - low) / 2.0) * ctx.params.variety


@wp.func
def jitter(ctx: wp.ref[DemonstratorContext], width: float) -> float:
    return vary(ctx, -width, width)


@wp.func
def drift(ctx: wp.ref[DemonstratorContext], width: float) -> wp.vec3:
    """A horizontal offset."""
    return wp.vec3(jitter(ctx, width), jitter(ctx, width), 0.0)


@wp.func
def lean(ctx: wp.ref[DemonstratorContext], width: float) -> wp.vec2:
    """A (roll, pitch). Lite demonstrators never tilt."""
    return wp.vec2(jitter(ctx, width), jitter(ctx, width)) * float(not ctx.setup.lite)


@wp.func
def sometimes(ctx: wp.ref[DemonstratorContext], probability: float) -> bool:
    """Whether to take the rarer of two ways to move."""
    return bernoulli(ctx.rng, probability * ctx.params.variety)


@wp.func
def errs(ctx: wp.ref[DemonstratorContext]) -> bool:
    return bernoulli(ctx.rng, ctx.memory.mistake_probability)


@wp.func
def make_subtask(kind: int, item: int, position: wp.vec3, yaw: float) -> Subtask:
    return Subtask(kind, item, position, yaw, Details(), False)


@wp.func
def no_subtask() -> Subtask:
    return make_subtask(NOTHING, 0, wp.vec3(), 0.0)


@wp.func
def mistaken(subtask: Subtask) -> Subtask:
    return Subtask(subtask.kind, subtask.item, subtask.position, subtask.yaw, subtask.details, True)


@wp.func
def grips(ctx: wp.ref[DemonstratorContext], point: wp.vec3, radius: float) -> bool:
    """Whether the jaws are squeezing something near a point. Shut on nothing, touch reads 0.35."""
    near = horizontal_distance(ctx.gripper.p, point) < radius and wp.abs(ctx.gripper.p[2] - point[2]) < 0.045
    return near and ctx.state.touch[ctx.w] > 0.45 and gripper_closure(ctx.state, ctx.w) < 0.93


@wp.func
def held_body(ctx: wp.ref[DemonstratorContext], radius: float) -> int:
    """The block or disk in the gripper, or -1."""
    held = int(-1)
    for body in range(ctx.setup.size):
        position = body_position(ctx.state, ctx.w, body)
        if grips(ctx, position, radius) and (
            held < 0
            or wp.abs(position[2] - ctx.gripper.p[2])
            < wp.abs(body_position(ctx.state, ctx.w, held)[2] - ctx.gripper.p[2])
        ):
            held = body
    return held


@wp.func
def slip(ctx: wp.ref[DemonstratorContext], width: float) -> float:
    """How far a lite demonstrator misses its mark [m]: up to `width` either way, times the slip knob.

    At 10 Hz in the authors' simulator, a carried object creeps across the pads by as much. Ours stays put.
    """
    return jitter(ctx, width) * ctx.params.slip * float(ctx.setup.lite and not ctx.params.resuming)
