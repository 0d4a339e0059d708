"""Plans: timed waypoints joined by a C1 cubic Hermite spline."""

import warp as wp

from ocbench_data.demos.context import Aim, DemonstratorContext, Waypoint, drift, jitter
from ocbench_data.sim.geometry import downward_rotation, interpolate_rotation
from ocbench_data.sim.rng import uniform_in_box, uniform_symmetric

MOST_WAYPOINTS = 16
OPEN, SHUT = 0.0, 1.0

# What happens at a waypoint.
PASS = 0
STOP = 1
"""The spline comes to rest."""
WAIT = 2
"""The clock pauses until the gripper has caught up."""
CHECK_LIFT = 4
"""The plan is made again if the item has not come up with the gripper."""
GENTLY = 8
"""The leg that ends here slides a disk along a peg."""

SLOWNESS = 6.25
"""The least time that a metre of travel takes, in units of T."""


@wp.func
def begin_plan(ctx: wp.ref[DemonstratorContext], closure: float) -> None:
    ctx.memory.waypoints = 0
    ctx.memory.leg = 1
    ctx.memory.clock = 0.0
    ctx.memory.linger = 0.0
    ctx.memory.clearance = 0.0
    ctx.memory.time_jitter = 0.0
    go(ctx, 0.0, ctx.gripper.p, ctx.gripper.q, closure, STOP)


@wp.func
def go(
    ctx: wp.ref[DemonstratorContext], duration: float, position: wp.vec3, rotation: wp.quat, closure: float, flags: int
) -> int:
    """Add a waypoint `duration` T after the last one, and return its index. A full plan is reported by the host."""
    index = wp.min(ctx.memory.waypoints, MOST_WAYPOINTS - 1)
    if index < ctx.memory.waypoints:
        ctx.memory.plan_overflowed = True
    zero = wp.vec3()
    ctx.plan[index] = Waypoint(duration * ctx.memory.pace, position, zero, rotation, closure, flags, zero, zero)
    ctx.memory.waypoints = index + 1
    return index


@wp.func
def stay(ctx: wp.ref[DemonstratorContext], duration: float, closure: float) -> int:
    """Work the jaws without moving."""
    last = ctx.plan[ctx.memory.waypoints - 1]
    return go(ctx, duration, last.position, last.rotation, closure, STOP)


@wp.func
def wobble(ctx: wp.ref[DemonstratorContext], width: float) -> None:
    """Bow the last leg sideways."""
    plan = ctx.plan
    plan[ctx.memory.waypoints - 1].early_bulge = drift(ctx, width)
    plan[ctx.memory.waypoints - 1].late_bulge = drift(ctx, width)


@wp.func
def retreat(ctx: wp.ref[DemonstratorContext], duration: float, closure: float, time_jitter: float) -> None:
    """End the plan at a random pose in the start box. All its times are then jittered by `time_jitter` T."""
    variety = wp.min(ctx.params.variety, 1.0)
    middle = (ctx.setup.start_low + ctx.setup.start_high) / 2.0
    position = wp.lerp(middle, uniform_in_box(ctx.rng, ctx.setup.start_low, ctx.setup.start_high), variety)
    go(
        ctx,
        duration,
        position,
        downward_rotation(uniform_symmetric(ctx.rng, wp.pi * variety), wp.vec2()),
        closure,
        STOP,
    )
    ctx.memory.time_jitter = time_jitter


@wp.func
def settle(ctx: wp.ref[DemonstratorContext]) -> None:
    """Give a finished plan its times and velocities. Until now each waypoint's time has held the length of its leg."""
    plan = ctx.plan
    last = ctx.memory.waypoints - 1
    pace = ctx.memory.pace
    shift = float(0.0)
    for i in range(1, last + 1):
        earlier_shift = shift
        shift = jitter(ctx, ctx.memory.time_jitter) * pace
        least = wp.max(SLOWNESS * wp.length(plan[i].position - plan[i - 1].position), 0.02) * pace
        plan[i].time = plan[i - 1].time + wp.max(plan[i].time + shift - earlier_shift, least)
    for i in range(1, last):
        if (plan[i].flags & STOP) == 0:  # Catmull-Rom
            plan[i].velocity = (plan[i + 1].position - plan[i - 1].position) / (plan[i + 1].time - plan[i - 1].time)


@wp.func
def along(a: Waypoint, b: Waypoint, time: float) -> Aim:
    """The pose at `time` on the leg from `a` to `b`."""
    span = b.time - a.time
    u = wp.clamp((time - a.time) / span, 0.0, 1.0)
    arch = u * (1.0 - u)
    position = wp.lerp(a.position, b.position, u * u * (3.0 - 2.0 * u))
    position += span * arch * ((1.0 - u) * a.velocity - u * b.velocity)
    # The bulge is flat at both ends, except along a peg, where it is that of a cubic Bezier curve.
    position += wp.where((b.flags & GENTLY) != 0, 3.0 * arch, 16.0 * arch * arch) * wp.lerp(
        b.early_bulge, b.late_bulge, u
    )
    ease = u * u * u * (10.0 - 15.0 * u + 6.0 * u * u)  # minimum jerk
    return Aim(position, interpolate_rotation(a.rotation, b.rotation, ease), wp.lerp(a.closure, b.closure, ease))
