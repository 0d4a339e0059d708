"""Forward and inverse kinematics of the arm, for Warp kernels.

They relate the six joint angles [rad] to the pose of the pinch point, midway between the fingertips, in the world
frame [m]. The pose is a product of exponentials: each joint turns all that lies beyond it about the axis that it has
at the home pose.
"""

import warp as wp

from ocbench_data.arm import ARM, ARM_JOINTS, PINCH_AT_HOME
from ocbench_data.sim.geometry import POINTING_DOWN, rotation_between

Joints = wp.types.vector(ARM_JOINTS, wp.float32)
"""A number for each joint. It also serves for a twist, which is three linear and then three angular components."""
Matrix = wp.types.matrix((ARM_JOINTS, ARM_JOINTS), wp.float32)
_VectorPerJoint = wp.types.matrix((ARM_JOINTS, 3), wp.float32)

HOME = wp.constant(Joints(*(link.home for link in ARM)))
AXES = wp.constant(_VectorPerJoint(*(x for link in ARM for x in link.axis)))
ANCHORS = wp.constant(_VectorPerJoint(*(x for link in ARM for x in link.anchor)))
PINCH = wp.constant(wp.vec3(*PINCH_AT_HOME))

IK_DAMPING = 1e-3
"""The damping of least squares. With much less, a target just out of reach near the base makes the arm flail."""
IK_MAX_TURN = wp.pi / 4.0
"""The furthest that a joint turns in one iteration [rad]. It decides which way joint 6 winds to a start pose."""
IK_TOLERANCE = 1e-4
"""The default tolerance of `solve_ik`, which is the benchmark's."""


@wp.func
def _joint_motion(joint: int, joints: Joints) -> wp.transform:
    """Return how one joint moves everything beyond it, away from the home pose."""
    rotation = wp.quat_from_axis_angle(AXES[joint], joints[joint] - HOME[joint])
    return wp.transform(ANCHORS[joint] - wp.quat_rotate(rotation, ANCHORS[joint]), rotation)


@wp.func
def pinch_pose(joints: Joints) -> wp.transform:
    """Return the position and orientation of the pinch point at these joint angles."""
    motion = wp.transform_identity()
    for joint in range(ARM_JOINTS):
        motion = motion * _joint_motion(joint, joints)
    return motion * wp.transform(PINCH, POINTING_DOWN)


@wp.func
def _pose_and_jacobian(joints: Joints) -> tuple[wp.transform, Matrix]:
    """Return the pinch pose and the transposed Jacobian, whose row j is the twist per unit speed of joint j."""
    axes = _VectorPerJoint()
    anchors = _VectorPerJoint()
    motion = wp.transform_identity()
    for joint in range(ARM_JOINTS):
        axes[joint] = wp.transform_vector(motion, AXES[joint])
        anchors[joint] = wp.transform_point(motion, ANCHORS[joint])
        motion = motion * _joint_motion(joint, joints)
    pose = motion * wp.transform(PINCH, POINTING_DOWN)
    jacobian = Matrix()
    for joint in range(ARM_JOINTS):
        jacobian[joint] = _twist(wp.cross(axes[joint], pose.p - anchors[joint]), axes[joint])
    return pose, jacobian


@wp.func
def _twist(linear: wp.vec3, angular: wp.vec3) -> Joints:
    return Joints(linear[0], linear[1], linear[2], angular[0], angular[1], angular[2])


@wp.func
def _solve_positive_definite(a: Matrix, b: Joints) -> Joints:
    """Return x such that `a x = b`, by Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    rows = Matrix(a)
    x = Joints(b)
    for pivot in range(ARM_JOINTS):
        for row in range(ARM_JOINTS):
            if row != pivot:
                factor = rows[row, pivot] / rows[pivot, pivot]
                rows[row] = rows[row] - rows[pivot] * factor
                x[row] = x[row] - x[pivot] * factor
    return wp.cw_div(x, wp.get_diag(rows))


@wp.func
def solve_ik(
    start: Joints, position: wp.vec3, rotation: wp.quat, iterations: int, tolerance: float = IK_TOLERANCE
) -> Joints:
    """Return joint angles that put the pinch point at a pose, by damped least squares.

    Args:
        start: The angles to search from. The solution is one near them.
        position: The target position [m].
        rotation: The target orientation, as (x, y, z, w).
        iterations: The most iterations. If they run out, the angles reached so far are returned.
        tolerance: The search stops when the norm of its error, in metres and radians together, is below this.
    """
    joints = Joints(start)
    for _ in range(iterations):
        pose, jacobian = _pose_and_jacobian(joints)
        error = _twist(position - pose.p, rotation_between(pose.q, rotation))
        if wp.length(error) < tolerance:
            break
        normal_matrix = jacobian * wp.transpose(jacobian) + wp.diag(Joints(IK_DAMPING))
        turn = _solve_positive_definite(normal_matrix, jacobian * error)
        joints += turn * (IK_MAX_TURN / wp.max(wp.max(wp.abs(turn)), IK_MAX_TURN))
    return joints
