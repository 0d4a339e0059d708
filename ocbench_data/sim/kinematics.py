"""Forward and inverse kinematics of the pinch point, as a product of exponentials about the home pose."""

import warp as wp

from ocbench_data.sim.geometry import POINTING_DOWN, rotation_between
from ocbench_data.sim.robot import ARM, PINCH_AT_HOME

Joints = wp.types.vector(6, wp.float32)
Matrix = wp.types.matrix((6, 6), wp.float32)
_PerJoint = wp.types.matrix((6, 3), wp.float32)

HOME = wp.constant(Joints(*(link.home for link in ARM)))
AXES = wp.constant(_PerJoint(*(x for link in ARM for x in link.axis)))
ANCHORS = wp.constant(_PerJoint(*(x for link in ARM for x in link.anchor)))
PINCH = wp.constant(wp.vec3(*PINCH_AT_HOME))

DAMPING = 1e-3
"""With much less, an aim just out of reach near the base makes the arm flail."""
LONGEST_TURN = wp.pi / 4.0
"""Per iteration [rad]. It decides which way joint 6 winds from home to a start pose."""


@wp.func
def _turn_joint(joint: int, joints: Joints) -> wp.transform:
    """How one joint moves everything beyond it, away from the home pose."""
    rotation = wp.quat_from_axis_angle(AXES[joint], joints[joint] - HOME[joint])
    return wp.transform(ANCHORS[joint] - wp.quat_rotate(rotation, ANCHORS[joint]), rotation)


@wp.func
def pinch_pose(joints: Joints) -> wp.transform:
    motion = wp.transform_identity()
    for joint in range(6):
        motion = motion * _turn_joint(joint, joints)
    return motion * wp.transform(PINCH, POINTING_DOWN)


@wp.func
def _pose_and_jacobian(joints: Joints) -> tuple[wp.transform, Matrix]:
    """The pinch pose, and a matrix whose row j is its linear, then angular, velocity per unit speed of joint j."""
    axes = _PerJoint()
    anchors = _PerJoint()
    motion = wp.transform_identity()
    for joint in range(6):
        axes[joint] = wp.transform_vector(motion, AXES[joint])
        anchors[joint] = wp.transform_point(motion, ANCHORS[joint])
        motion = motion * _turn_joint(joint, joints)
    pose = motion * wp.transform(PINCH, POINTING_DOWN)
    jacobian = Matrix()
    for joint in range(6):
        jacobian[joint] = _stacked(wp.cross(axes[joint], pose.p - anchors[joint]), axes[joint])
    return pose, jacobian


@wp.func
def _stacked(linear: wp.vec3, angular: wp.vec3) -> Joints:
    return Joints(linear[0], linear[1], linear[2], angular[0], angular[1], angular[2])


@wp.func
def _solve(a: Matrix, b: Joints) -> Joints:
    """Gauss-Jordan elimination. `a` is positive definite, so it needs no pivoting."""
    rows = Matrix(a)
    x = Joints(b)
    for pivot in range(6):
        for row in range(6):
            if row != pivot:
                factor = rows[row, pivot] / rows[pivot, pivot]
                rows[row] = rows[row] - rows[pivot] * factor
                x[row] = x[row] - x[pivot] * factor
    return wp.cw_div(x, wp.get_diag(rows))


@wp.func
def solve_ik(start: Joints, position: wp.vec3, rotation: wp.quat, iterations: int) -> Joints:
    """Joint angles that put the pinch point at a pose, by damped least squares from `start`."""
    joints = Joints(start)
    for _ in range(iterations):
        pose, jacobian = _pose_and_jacobian(joints)
        error = _stacked(position - pose.p, rotation_between(pose.q, rotation))
        if wp.length(error) < 1e-4:
            break
        normal = jacobian * wp.transpose(jacobian) + wp.diag(Joints(DAMPING))
        turn = _solve(normal, jacobian * error)
        joints += turn * (LONGEST_TURN / wp.max(wp.max(wp.abs(turn)), LONGEST_TURN))
    return joints
