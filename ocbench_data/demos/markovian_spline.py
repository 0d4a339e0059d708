"""The controller of `Oracle(motion="spline")`, which moves as a demonstrator in the same state would.

As in `markovian.py`, the skill works out from the state which waypoint comes next. This controller then continues the
gripper's present motion instead of cruising. The joint velocities show where the servos' target was, and how fast it
was moving. From there a cubic Hermite spline leads to rest at the waypoint. Its durations were fitted to the
demonstrators' actions, and `tools/oracle_floor.py` measures how near it comes to them.
"""

import functools

import warp as wp

from ocbench_data.arm import DRIVER, DRIVER_RANGE
from ocbench_data.demos.context import DemonstratorContext, GripperTarget
from ocbench_data.demos.controller import Controller, Planner, limit_target
from ocbench_data.demos.markovian import CLEARANCE_BAND, CLEARANCE_MARGIN, CRUISING_HEIGHT
from ocbench_data.demos.plan import CLOSED
from ocbench_data.sim.geometry import apply_rotation_vector, at_height, downward_rotation, rotation_between, yaw_of
from ocbench_data.sim.kinematics import Joints, pinch_pose
from ocbench_data.sim.state import arm_joints, gripper_closure

ARM_LAG, JAW_LAG = wp.constant(Joints(0.085, 0.085, 0.085, 0.047, 0.047, 0.195)), 0.1
"""The time constants with which the servos follow their targets, which are about kv / kp [s]."""
INERTIA_FACTOR = 0.95
"""Inertia takes 5% off the lead that a first-order servo would need."""
SAG = wp.constant(Joints(0.0, -0.004, -0.004, -0.0013, 0.0, 0.0))
"""How far each servo's target is from its joint when the arm is held still against gravity [rad]."""
SQUEEZING_TOUCH = 0.3
"""A touch reading above this means that the jaws have closed on something, or on each other."""
CRUISING_CLEARANCE_BAND = 0.15
"""How far below the cruising height sideways motion starts, as demonstrators set off while they still rise [m]."""
TINY = 1e-6

# A move is taken to last `base + growth * sqrt(distance)` times the pace. These are the fitted (base, growth).
TRAVEL_DURATION = wp.vec2(2.0, 3.0)  # to a hover above the next place of work
APPROACH_DURATION = wp.vec2(0.6, 3.0)  # to any other waypoint
LINE_UP_DURATION = wp.vec2(0.6, 4.0)  # of the horizontal part of a move near the place of work
TURN_DURATION = wp.vec2(1.8, 0.7)
JAW_DURATION = wp.vec2(0.9, 0.0)


@wp.struct
class Motion:
    """A target for the gripper, and how fast each part of it is changing."""

    target: GripperTarget
    velocity: wp.vec3  # [m/s]
    angular_velocity: wp.vec3  # world frame [rad/s]
    closing_rate: float  # [1/s]


@wp.func
def lead_time(lag: float, period: float) -> float:
    """Return how far ahead of a steadily moving servo its next target is, per unit of the servo's speed [s]."""
    return INERTIA_FACTOR * lag * wp.exp(period / lag)


@wp.func
def pose_of_targets(ctx: wp.ref[DemonstratorContext], targets: Joints) -> wp.transform:
    """Return the gripper's pose at some joint angles. In lite tasks, whose demonstrators never tilt, it is levelled."""
    pose = pinch_pose(targets)
    if ctx.task.lite:
        return wp.transform(pose.p, downward_rotation(yaw_of(pose.q), wp.vec2()))
    return pose


@wp.func
def estimate_motion(ctx: wp.ref[DemonstratorContext]) -> Motion:
    """Return the target of the step before and its velocity, estimated from the joints' positions and velocities."""
    period = ctx.task.period
    last_targets = arm_joints(ctx.state, ctx.w) + SAG
    next_targets = Joints(last_targets)
    for joint in range(6):
        last_targets[joint] += ARM_LAG[joint] * ctx.state.qvel[ctx.w, joint]
        next_targets[joint] += lead_time(ARM_LAG[joint], period) * ctx.state.qvel[ctx.w, joint]
    last = pose_of_targets(ctx, last_targets)
    following = pose_of_targets(ctx, next_targets)
    jaw_speed = ctx.state.qvel[ctx.w, DRIVER] / DRIVER_RANGE
    return Motion(
        GripperTarget(last.p, last.q, wp.clamp(gripper_closure(ctx.state, ctx.w) + JAW_LAG * jaw_speed, 0.0, 1.0)),
        (following.p - last.p) / period,
        rotation_between(last.q, following.q) / period,
        (lead_time(JAW_LAG, period) - JAW_LAG) * jaw_speed / period,
    )


@wp.func
def spline_velocity(ctx: wp.ref[DemonstratorContext], gap: wp.vec3, velocity: wp.vec3, fit: wp.vec2) -> wp.vec3:
    """Return the mean velocity over the next step, on a spline that starts at `velocity` and rests `gap` away.

    `fit` is the (base, growth) that gives the duration of the whole move, which began at rest. At the phase u of such
    a move, distance left / (speed * duration) is (1 - u)(1 + 2u) / 6u, whatever its length. Solving that for u gives
    the time that is left.
    """
    distance = wp.max(wp.length(gap), TINY)
    speed = wp.max(wp.dot(velocity, gap) / distance, TINY)
    duration = ctx.pace * (fit[0] + fit[1] * wp.sqrt(distance))
    b = 6.0 * distance / (speed * duration) - 1.0
    phase = 2.0 / (b + wp.sqrt(b * b + 8.0))
    time_left = wp.max((1.0 - phase) * duration, ctx.task.period)
    u = ctx.task.period / time_left
    return gap * u * (3.0 - 2.0 * u) / time_left + velocity * (1.0 - u) * (1.0 - u)


@wp.func
def next_stop(ctx: wp.ref[DemonstratorContext]) -> GripperTarget:
    """Return the pose of the next waypoint or, while the gripper is below the plan's clearance, a pose further up."""
    waypoint = ctx.waypoints[ctx.plan.next]
    pinch = ctx.gripper.p
    clearance = ctx.plan.clearance
    if clearance == 0.0:
        return GripperTarget(waypoint.position, waypoint.rotation, waypoint.closure)
    band = wp.where(clearance >= CRUISING_HEIGHT, CRUISING_CLEARANCE_BAND, CLEARANCE_BAND)
    fraction = wp.clamp((pinch[2] - clearance) / band + 1.0, 0.0, 1.0)
    height = wp.max(waypoint.position[2], clearance + CLEARANCE_MARGIN)
    return GripperTarget(
        at_height(wp.lerp(pinch, waypoint.position, fraction), height),
        wp.where(fraction > 0.0, waypoint.rotation, downward_rotation(yaw_of(ctx.gripper.q), wp.vec2())),
        wp.where(pinch[2] < clearance - CLEARANCE_BAND, ctx.waypoints[0].closure, waypoint.closure),
    )


@wp.func
def continue_motion(ctx: wp.ref[DemonstratorContext], motion: Motion) -> Motion:
    """Return the motion one step further along the splines that lead to the next stop."""
    stop = next_stop(ctx)
    target = motion.target

    gap = stop.position - target.position
    fit = wp.where(ctx.plan.clearance > 0.0, TRAVEL_DURATION, APPROACH_DURATION)
    velocity = spline_velocity(ctx, gap, motion.velocity, fit)
    if ctx.plan.clearance < CRUISING_HEIGHT:  # near the place of work, a long descent must not put off lining up
        sideways = spline_velocity(ctx, at_height(gap, 0.0), at_height(motion.velocity, 0.0), LINE_UP_DURATION)
        velocity = at_height(sideways, velocity[2])
    turn = rotation_between(target.rotation, stop.rotation)
    angular_velocity = spline_velocity(ctx, turn, motion.angular_velocity, TURN_DURATION)

    closure = target.closure
    if ctx.state.touch[ctx.w] > SQUEEZING_TOUCH:  # blocked jaws do not show their target
        closure = wp.where(stop.closure > CLOSED / 2.0, CLOSED, wp.min(closure, gripper_closure(ctx.state, ctx.w)))
    x = wp.vec3(1.0, 0.0, 0.0)  # `spline_velocity` works on vectors, so put the closure on an axis
    closing_rate = spline_velocity(ctx, x * (stop.closure - closure), x * motion.closing_rate, JAW_DURATION)[0]

    period = ctx.task.period
    onward = GripperTarget(
        target.position + velocity * period,
        apply_rotation_vector(target.rotation, angular_velocity * period),
        wp.clamp(closure + closing_rate * period, 0.0, 1.0),
    )
    return Motion(onward, velocity, angular_velocity, closing_rate)


@functools.cache
def markovian_spline_controller(planner: Planner) -> Controller:
    """Return this controller for a family's skills. It serves only the oracle, whose queries begin at step 0."""
    resume, max_target_distance = planner.resume, planner.max_target_distance
    assert resume is not None

    @wp.func
    def is_over(ctx: wp.ref[DemonstratorContext], motion: wp.ref[Motion], achieved: bool) -> bool:
        return True  # the oracle chooses its subtask afresh at every step

    @wp.func
    def next_target(ctx: wp.ref[DemonstratorContext], motion: wp.ref[Motion], is_new: bool) -> GripperTarget:
        resume(ctx)
        if ctx.state.step[ctx.w] == 0:
            motion = estimate_motion(ctx)
        motion = continue_motion(ctx, motion)
        return limit_target(ctx, motion.target, max_target_distance)

    return Controller(Motion, is_over, next_target)
