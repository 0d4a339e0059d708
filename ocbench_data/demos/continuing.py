"""Carrying the gripper's present motion on along a spline, as a demonstrator in the same state would.

The skill says which waypoint comes next, as in `resuming.py`. The joint velocities show where the servos were last
aimed and how fast that aim was moving. From there a cubic Hermite spline leads to rest at the waypoint. Its durations
were fitted to the demonstrators' actions, and `tools/oracle_floor.py` measures how near it comes to them.
"""

import warp as wp

from ocbench_data.demos.context import Aim, DemonstratorContext
from ocbench_data.demos.resuming import CRUISING_HEIGHT
from ocbench_data.sim.geometry import apply_rotation_vector, at_height, downward_rotation, rotation_between, yaw_of
from ocbench_data.sim.kinematics import Joints, pinch_pose
from ocbench_data.sim.robot import DRIVER, DRIVER_RANGE
from ocbench_data.sim.state import arm_joints, gripper_closure

ARM_LAG, JAW_LAG = wp.constant(Joints(0.085, 0.085, 0.085, 0.047, 0.047, 0.195)), 0.1
"""The time constants with which the servos follow their targets, which are about kv / kp [s]."""
SAG = wp.constant(Joints(0.0, -0.004, -0.004, -0.0013, 0.0, 0.0))
"""How far each target is from its joint when the arm is held still against gravity [rad]."""
SQUEEZING = 0.3
"""A touch above this means that the jaws have shut on something, or on each other."""


@wp.struct
class Motion:
    """An aim, and how fast each part of it is changing."""

    aim: Aim
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]
    closing: float  # [1/s]


@wp.func
def lead_time(lag: float, period: float) -> float:
    """How far ahead of a steadily moving servo its next target is, per unit of its speed at the end of a step [s]."""
    return 0.95 * lag * wp.exp(period / lag)  # inertia takes 5% off what a first-order servo would need


@wp.func
def aimed_pose(ctx: wp.ref[DemonstratorContext], targets: Joints) -> wp.transform:
    pose = pinch_pose(targets)
    if ctx.setup.lite:  # lite demonstrators never tilt
        return wp.transform(pose.p, downward_rotation(yaw_of(pose.q), wp.vec2()))
    return pose


@wp.func
def present_motion(ctx: wp.ref[DemonstratorContext]) -> Motion:
    """The aim of the step before, and its velocity, as far as the state shows them."""
    period = ctx.setup.period
    last_targets = arm_joints(ctx.state, ctx.w) + SAG
    next_targets = Joints(last_targets)
    for joint in range(6):
        last_targets[joint] += ARM_LAG[joint] * ctx.state.qvel[ctx.w, joint]
        next_targets[joint] += lead_time(ARM_LAG[joint], period) * ctx.state.qvel[ctx.w, joint]
    last = aimed_pose(ctx, last_targets)
    following = aimed_pose(ctx, next_targets)
    jaw_speed = ctx.state.qvel[ctx.w, DRIVER] / DRIVER_RANGE
    return Motion(
        Aim(last.p, last.q, wp.clamp(gripper_closure(ctx.state, ctx.w) + JAW_LAG * jaw_speed, 0.0, 1.0)),
        (following.p - last.p) / period,
        rotation_between(last.q, following.q) / period,
        (lead_time(JAW_LAG, period) - JAW_LAG) * jaw_speed / period,
    )


@wp.func
def spline_velocity(
    ctx: wp.ref[DemonstratorContext], gap: wp.vec3, velocity: wp.vec3, base: float, growth: float
) -> wp.vec3:
    """The mean velocity over the next step, on a leg that sets out with `velocity` and comes to rest `gap` away.

    The whole leg is taken to last `base + growth * sqrt(distance)`, in units of T. At phase u of a leg from rest to
    rest, distance left / (speed * duration) is (1 - u)(1 + 2u) / 6u whatever the leg's length, which gives the phase.
    """
    distance = wp.max(wp.length(gap), 1e-6)
    speed = wp.max(wp.dot(velocity, gap) / distance, 1e-6)
    duration = ctx.memory.pace * (base + growth * wp.sqrt(distance))
    b = 6.0 * distance / (speed * duration) - 1.0
    phase = 2.0 / (b + wp.sqrt(b * b + 8.0))
    time_left = wp.max((1.0 - phase) * duration, ctx.setup.period)
    u = ctx.setup.period / time_left
    return gap * u * (3.0 - 2.0 * u) / time_left + velocity * (1.0 - u) * (1.0 - u)


@wp.func
def next_stop(ctx: wp.ref[DemonstratorContext]) -> Aim:
    """The next waypoint. While the gripper is below the plan's clearance, a pose further up takes its place."""
    goal = ctx.plan[ctx.memory.leg]
    pinch = ctx.gripper.p
    clearance = ctx.memory.clearance
    if clearance == 0.0:
        return Aim(goal.position, goal.rotation, goal.closure)
    ramp = wp.where(clearance >= CRUISING_HEIGHT, 0.15, 0.01)  # demonstrators set off while they are still rising
    share = wp.clamp((pinch[2] - clearance) / ramp + 1.0, 0.0, 1.0)
    return Aim(
        at_height(wp.lerp(pinch, goal.position, share), wp.max(goal.position[2], clearance + 0.03)),
        wp.where(share > 0.0, goal.rotation, downward_rotation(yaw_of(ctx.gripper.q), wp.vec2())),
        wp.where(pinch[2] < clearance - 0.01, ctx.plan[0].closure, goal.closure),
    )


@wp.func
def continued_aim(ctx: wp.ref[DemonstratorContext], motions: wp.array[Motion]) -> Aim:
    """The aim for this step. `motions` carries each world's spline from one step of a query to the next."""
    motion = motions[ctx.w]
    if ctx.state.step[ctx.w] == 0:
        motion = present_motion(ctx)
    stop = next_stop(ctx)
    aim = motion.aim

    gap = stop.position - aim.position
    velocity = spline_velocity(ctx, gap, motion.velocity, wp.where(ctx.memory.clearance > 0.0, 2.0, 0.6), 3.0)
    if ctx.memory.clearance < CRUISING_HEIGHT:  # near the work, do not let a long descent put off lining up
        across = spline_velocity(ctx, at_height(gap, 0.0), at_height(motion.velocity, 0.0), 0.6, 4.0)
        velocity = at_height(across, velocity[2])
    spin = spline_velocity(ctx, rotation_between(aim.rotation, stop.rotation), motion.spin, 1.8, 0.7)

    jaws = aim.closure
    if ctx.state.touch[ctx.w] > SQUEEZING:  # blocked jaws do not show their target
        jaws = wp.where(stop.closure > 0.5, 1.0, wp.min(jaws, gripper_closure(ctx.state, ctx.w)))
    along = wp.vec3(1.0, 0.0, 0.0)
    closing = spline_velocity(ctx, along * (stop.closure - jaws), along * motion.closing, 0.9, 0.0)[0]

    period = ctx.setup.period
    jaws = wp.clamp(jaws + closing * period, 0.0, 1.0)
    onward = Aim(aim.position + velocity * period, apply_rotation_vector(aim.rotation, spin * period), jaws)
    motions[ctx.w] = Motion(onward, velocity, spin, closing)
    return onward
