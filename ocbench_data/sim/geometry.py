"""Points, distances and rotations for Warp kernels.

Lengths are in metres and angles in radians, in the world frame, whose z points up. Yaw is the heading about z, from
+x. Quaternions here are in Warp's order, (x, y, z, w), and not in MuJoCo's.
"""

import warp as wp

from ocbench_data.arm import PINCH_QUATERNION_AT_HOME

UP = wp.constant(wp.vec3(0.0, 0.0, 1.0))
POINTING_DOWN = wp.constant(wp.quat(*PINCH_QUATERNION_AT_HOME[1:], PINCH_QUATERNION_AT_HOME[0]))
"""The gripper's orientation when its fingers point straight down, at yaw 0."""


@wp.func
def lifted(point: wp.vec3, rise: float) -> wp.vec3:
    """Return the point moved up by `rise`."""
    return wp.vec3(point[0], point[1], point[2] + rise)


@wp.func
def at_height(point: wp.vec3, height: float) -> wp.vec3:
    """Return the point with its z replaced by `height`."""
    return wp.vec3(point[0], point[1], height)


@wp.func
def horizontal_distance(a: wp.vec3, b: wp.vec3) -> float:
    """Return the distance between two points as seen from above."""
    return wp.length(at_height(a - b, 0.0))


@wp.func
def heading_vector(yaw: float) -> wp.vec3:
    """Return the horizontal unit vector at this angle from +x."""
    return wp.vec3(wp.cos(yaw), wp.sin(yaw), 0.0)


@wp.func
def left_of(direction: wp.vec3) -> wp.vec3:
    """Return the horizontal unit vector that points to the left of `direction`, as seen from above."""
    return wp.normalize(wp.cross(UP, direction))


@wp.func
def clamp_to_box(point: wp.vec3, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    """Return the nearest point of the axis-aligned box with corners `low` and `high`."""
    return wp.min(wp.max(point, low), high)


@wp.func
def within_box(point: wp.vec3, low: wp.vec3, high: wp.vec3) -> bool:
    """Return whether a point is strictly inside the axis-aligned box with corners `low` and `high`."""
    return wp.min(point - low) > 0.0 and wp.min(high - point) > 0.0


@wp.func
def clamp_length(offset: wp.vec3, limit: float) -> wp.vec3:
    """Return the vector, shortened to the positive length `limit` if it is longer."""
    return offset * (limit / wp.max(wp.length(offset), limit))


@wp.func
def wrap_angle(angle: float, period: float) -> float:
    """Return the angle from `-period / 2` to `period / 2` that differs from `angle` by a whole number of periods."""
    return angle - period * wp.floor(angle / period + 0.5)


@wp.func
def yaw_rotation(yaw: float) -> wp.quat:
    """Return the rotation by `yaw` about the vertical."""
    return wp.quat_from_axis_angle(UP, yaw)


@wp.func
def yaw_of(rotation: wp.quat) -> float:
    """Return the heading of a rotated frame's x axis, from -pi to pi."""
    x_axis = wp.quat_rotate(rotation, wp.vec3(1.0, 0.0, 0.0))
    return wp.atan2(x_axis[1], x_axis[0])


@wp.func
def downward_rotation(yaw: float, tilt: wp.vec2) -> wp.quat:
    """Return the gripper's orientation when it points down, leans by a (roll, pitch) `tilt` and is turned to `yaw`."""
    return wp.quat_rpy(tilt[0], tilt[1], yaw) * POINTING_DOWN


@wp.func
def rotation_between(start: wp.quat, end: wp.quat) -> wp.vec3:
    """Return the shortest rotation from `start` to `end`, as a rotation vector: its axis times its angle."""
    difference = end * wp.quat_inverse(start)
    axis = wp.vec3(difference[0], difference[1], difference[2]) * wp.sign(difference[3])
    return wp.normalize(axis) * 2.0 * wp.atan2(wp.length(axis), wp.abs(difference[3]))


@wp.func
def apply_rotation_vector(start: wp.quat, turn: wp.vec3) -> wp.quat:
    """Return the orientation `start` after the rotation vector `turn`. It undoes `rotation_between`."""
    return wp.quat_from_axis_angle(wp.normalize(turn), wp.length(turn)) * start


@wp.func
def interpolate_rotation(start: wp.quat, end: wp.quat, fraction: float) -> wp.quat:
    """Return the orientation that lies a fraction of the shortest way from `start` to `end`.

    `wp.quat_slerp` does the same with other rounding, which would change every generated episode.
    """
    return apply_rotation_vector(start, rotation_between(start, end) * fraction)
