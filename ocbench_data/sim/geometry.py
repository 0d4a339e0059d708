"""Rotations and distances for kernels. Quaternions here are Warp's (x, y, z, w)."""

import warp as wp

UP = wp.constant(wp.vec3(0.0, 0.0, 1.0))
POINTING_DOWN = wp.constant(wp.quat(1.0, 0.0, 0.0, 0.0))
"""The gripper's orientation at yaw 0."""


@wp.func
def lifted(point: wp.vec3, rise: float) -> wp.vec3:
    return wp.vec3(point[0], point[1], point[2] + rise)


@wp.func
def at_height(point: wp.vec3, height: float) -> wp.vec3:
    return wp.vec3(point[0], point[1], height)


@wp.func
def horizontal_distance(a: wp.vec3, b: wp.vec3) -> float:
    return wp.length(at_height(a - b, 0.0))


@wp.func
def heading_vector(yaw: float) -> wp.vec3:
    """The horizontal unit vector at this angle from +x."""
    return wp.vec3(wp.cos(yaw), wp.sin(yaw), 0.0)


@wp.func
def left_of(direction: wp.vec3) -> wp.vec3:
    """The horizontal unit vector at a right angle to `direction`."""
    return wp.normalize(wp.cross(UP, direction))


@wp.func
def clamp_to_box(point: wp.vec3, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    return wp.min(wp.max(point, low), high)


@wp.func
def within_box(point: wp.vec3, low: wp.vec3, high: wp.vec3) -> bool:
    return wp.min(point - low) > 0.0 and wp.min(high - point) > 0.0


@wp.func
def clamp_length(offset: wp.vec3, limit: float) -> wp.vec3:
    return offset * (limit / wp.max(wp.length(offset), limit))


@wp.func
def wrap_angle(angle: float, period: float) -> float:
    """The angle nearest to zero among those a whole number of periods away."""
    return angle - period * wp.floor(angle / period + 0.5)


@wp.func
def yaw_rotation(yaw: float) -> wp.quat:
    return wp.quat_from_axis_angle(UP, yaw)


@wp.func
def yaw_of(rotation: wp.quat) -> float:
    """The heading of a frame's x axis."""
    x = wp.quat_rotate(rotation, wp.vec3(1.0, 0.0, 0.0))
    return wp.atan2(x[1], x[0])


@wp.func
def downward_rotation(yaw: float, tilt: wp.vec2) -> wp.quat:
    """The gripper pointing down, leaning by (roll, pitch) and turned to `yaw`."""
    return wp.quat_rpy(tilt[0], tilt[1], yaw) * POINTING_DOWN


@wp.func
def rotation_between(start: wp.quat, end: wp.quat) -> wp.vec3:
    """The shortest rotation from `start` to `end`, as axis times angle in the world frame."""
    q = end * wp.quat_inverse(start)
    axis = wp.vec3(q[0], q[1], q[2]) * wp.sign(q[3])
    return wp.normalize(axis) * 2.0 * wp.atan2(wp.length(axis), wp.abs(q[3]))


@wp.func
def apply_rotation_vector(start: wp.quat, turn: wp.vec3) -> wp.quat:
    """The inverse of `rotation_between`."""
    return wp.quat_from_axis_angle(wp.normalize(turn), wp.length(turn)) * start


@wp.func
def interpolate_rotation(start: wp.quat, end: wp.quat, share: float) -> wp.quat:
    return apply_rotation_vector(start, rotation_between(start, end) * share)
