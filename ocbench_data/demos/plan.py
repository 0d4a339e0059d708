"""Plans: timed waypoints joined by a C1 cubic Hermite spline."""

import warp as wp

from ocbench_data.demos.actor import Actor, Aim, Waypoint, drift, jitter
from ocbench_data.sim.geometry import blended, downwards
from ocbench_data.sim.rng import inside, spread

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
def begin_plan(me: wp.ref[Actor], closure: float) -> None:
    me.mind.waypoints = 0
    me.mind.leg = 1
    me.mind.clock = 0.0
    me.mind.linger = 0.0
    me.mind.clearance = 0.0
    me.mind.time_jitter = 0.0
    go(me, 0.0, me.gripper.p, me.gripper.q, closure, STOP)


@wp.func
def go(me: wp.ref[Actor], duration: float, position: wp.vec3, rotation: wp.quat, closure: float, flags: int) -> int:
    """Add a waypoint `duration` T after the last one, and return its index. A full plan is reported by the host."""
    index = wp.min(me.mind.waypoints, MOST_WAYPOINTS - 1)
    if index < me.mind.waypoints:
        me.mind.plan_overflowed = True
    zero = wp.vec3()
    me.plan[index] = Waypoint(duration * me.mind.pace, position, zero, rotation, closure, flags, zero, zero)
    me.mind.waypoints = index + 1
    return index


@wp.func
def stay(me: wp.ref[Actor], duration: float, closure: float) -> int:
    """Work the jaws without moving."""
    last = me.plan[me.mind.waypoints - 1]
    return go(me, duration, last.position, last.rotation, closure, STOP)


@wp.func
def wobble(me: wp.ref[Actor], width: float) -> None:
    """Bow the last leg sideways."""
    plan = me.plan
    plan[me.mind.waypoints - 1].early_bulge = drift(me, width)
    plan[me.mind.waypoints - 1].late_bulge = drift(me, width)


@wp.func
def retreat(me: wp.ref[Actor], duration: float, closure: float, time_jitter: float) -> None:
    """End the plan at a random pose in the start box. All its times are then jittered by `time_jitter` T."""
    variety = wp.min(me.manner.variety, 1.0)
    middle = (me.setup.start_low + me.setup.start_high) / 2.0
    position = wp.lerp(middle, inside(me.rng, me.setup.start_low, me.setup.start_high), variety)
    go(me, duration, position, downwards(spread(me.rng, wp.pi * variety), wp.vec2()), closure, STOP)
    me.mind.time_jitter = time_jitter


@wp.func
def settle(me: wp.ref[Actor]) -> None:
    """Give a finished plan its times and velocities. Until now each waypoint's time has held the length of its leg."""
    plan = me.plan
    last = me.mind.waypoints - 1
    pace = me.mind.pace
    shift = float(0.0)
    for i in range(1, last + 1):
        earlier_shift = shift
        shift = jitter(me, me.mind.time_jitter) * pace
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
    return Aim(position, blended(a.rotation, b.rotation, ease), wp.lerp(a.closure, b.closure, ease))
