"""Following a plan in time, and turning an aim into an action."""

import warp as wp

from ocbench_data.demos.actor import Actor, Aim
from ocbench_data.demos.plan import CHECK_LIFT, GENTLY, WAIT, along
from ocbench_data.sim.control import ACTION_RATE
from ocbench_data.sim.geometry import clamp_to_box, rotated, rotation_between, shortened
from ocbench_data.sim.kinematics import reach
from ocbench_data.sim.state import arm_joints, body_position, closure
from ocbench_data.tasks.family import WORKSPACE_HIGH, WORKSPACE_LOW

MOST_RETRIES = 2
TOP_SPEED, TOP_TURN_RATE = 2.5, 15.0
"""Limits on the offset to the aim, per second of control step: along each axis [m] and in angle [rad]."""


@wp.func
def advance(me: wp.ref[Actor], tolerance: float) -> bool:
    """Move the plan's clock on by one step. Returns whether the grasp has missed, so that a new plan is needed."""
    me.mind.clock += me.setup.period
    for _ in range(me.mind.waypoints - me.mind.leg):
        ahead = me.plan[me.mind.leg]
        if me.mind.clock < ahead.time:
            break
        if (ahead.flags & WAIT) != 0 and wp.length(ahead.position - me.gripper.p) > tolerance:
            me.mind.clock = ahead.time
            break
        checked = (ahead.flags & CHECK_LIFT) != 0 and me.mind.retries < MOST_RETRIES
        if checked and body_position(me.state, me.w, me.mind.subtask.item)[2] < me.mind.item_height + 0.025:
            return True
        me.mind.leg += 1
    return False


@wp.func
def planned_aim(me: wp.ref[Actor]) -> Aim:
    leg = wp.min(me.mind.leg, me.mind.waypoints - 1)
    return along(me.plan[leg - 1], me.plan[leg], me.mind.clock)


@wp.func
def leashed(me: wp.ref[Actor], aim: Aim, leash: float) -> Aim:
    """The aim, brought to within `leash` of the pinch point."""
    offset = aim.position - me.gripper.p
    if (me.plan[wp.min(me.mind.leg, me.mind.waypoints - 1)].flags & GENTLY) != 0:
        offset[2] = wp.clamp(offset[2], -0.65 * leash, 0.65 * leash)
    return Aim(me.gripper.p + shortened(offset, leash), aim.rotation, aim.closure)


@wp.func
def steer(me: wp.ref[Actor], aim: Aim, action: wp.array[float]) -> None:
    """Write the action that heads from the measured pose for the aim."""
    period = me.setup.period
    stride = wp.vec3(TOP_SPEED * period)
    position = me.gripper.p + clamp_to_box(aim.position - me.gripper.p, -stride, stride)
    turn = shortened(rotation_between(me.gripper.q, aim.rotation), TOP_TURN_RATE * period)
    joints = arm_joints(me.state, me.w)
    offset = (
        reach(joints, clamp_to_box(position, WORKSPACE_LOW, WORKSPACE_HIGH), rotated(me.gripper.q, turn), 4) - joints
    )
    for i in range(6):
        action[i] = wp.clamp(offset[i] / (ACTION_RATE[i] * period), -1.0, 1.0)
    action[6] = wp.clamp((aim.closure - closure(me.state, me.w)) / (ACTION_RATE[6] * period), -1.0, 1.0)
