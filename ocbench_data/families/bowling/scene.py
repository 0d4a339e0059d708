"""The scene and rules of the bowling family: push a ball along +y at a rack of pins, from behind a foul line at y = 0.

Free body 0 is the ball, and the `task.size` pins follow, the head pin first. Each pin that falls pays 0.1, and an
episode runs to the step limit unless an object flies out of bounds. `state.marks` is a bit mask of the fallen pins, and
`w` is the index of a world. "The benchmark" is the authors' own simulator, whose behaviour this one matches.
"""

from collections.abc import Sequence

import mujoco
import numpy as np
import warp as wp

from ocbench_data.arm import ROBOT_DOFS
from ocbench_data.outcome import Outcome
from ocbench_data.sim.geometry import UP, within_box
from ocbench_data.sim.rng import Rng
from ocbench_data.sim.scene import Geom, Layer, add_shape, set_inertia
from ocbench_data.sim.state import State, body_position, body_rotation, place_body, read3, write3
from ocbench_data.tasks.family import Columns, Family, StepResult, TaskParams
from ocbench_data.tasks.observation import POSE_ENTRIES, POSITION, QUATERNION, named, numbered, write_pose
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.starts import sample_start

BALL, HEAD_PIN = 0, 1
BALL_RADIUS, PIN_HEIGHT, PIN_SPACING = 0.0425, 0.15, 0.08  # [m]
BALL_DENSITY = 200  # [kg/m^3]
PIN_MASS, PIN_CENTRE_OF_MASS = 0.0045, (0, 0, -0.019)  # [kg], and from the pin's mid-height [m]
PIN_INERTIA = (5.5e-6, 5.5e-6, 0.785e-6)  # [kg m^2]
# The (height, radius) profile of a pin's convex hull, which is what collides [m].
# fmt: off
PIN_HULL = [
    (0, 0.0092), (0.010, 0.0139), (0.016, 0.0165), (0.024, 0.0190), (0.034, 0.0214), (0.044, 0.0227),
    (0.054, 0.0222), (0.140, 0.0109), (0.144, 0.0097), (0.1475, 0.0066), (0.150, 0.0012),
]
# fmt: on
FOOT_HALF_HEIGHT = 0.002  # [m]
FOOT_DEPTH = 0.00028
"""How far a pin's foot reaches below the bottom of `PIN_HULL`, so that it rests as high as in the benchmark [m]."""

# The ranges in which the ball and the head pin start, world frame [m].
BALL_X, BALL_Y = wp.vec2(0.275, 0.575), wp.vec2(-0.48, -0.28)
HEAD_PIN_X, HEAD_PIN_Y = wp.vec2(0.325, 0.525), wp.vec2(0.18, 0.38)
BOUNDS_LOW, BOUNDS_HIGH = wp.vec3(-1.2, -1.2, -0.18), wp.vec3(1.2, 1.2, 0.65)
"""An episode ends as unhealthy if the ball or a pin leaves the box with these corners [m]."""
FALLEN_COSINE = 0.75
"""A pin has fallen when the cosine of its lean is below this, which is at 41.4 degrees."""
PIN_REWARD = 0.1

BALL_NAMES = [*POSITION, *QUATERNION, "vx", "vy", "vz", "wx", "wy", "wz"]
BALL_ENTRIES = len(BALL_NAMES)
VELOCITY_SCALE = 10.0
"""The observation holds the ball's velocity in m/s times this, as it does positions."""


def revolved(profile: Sequence[tuple[float, float]], sides: int) -> np.ndarray:
    """Return the (rings, sides, 3) vertices of a pin with a (height, radius) profile, centred on its mid-height."""
    height, radius = np.array(profile).T[..., None]
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height - PIN_HEIGHT / 2), -1)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    """Add the ball, the pins, a fence that keeps them on the table, and a foul line that stops the finger pads."""

    def add_free(name: str, y: float, kind: mujoco.mjtGeom, size: list[float], **attributes: object) -> mujoco.MjsBody:
        """Add a free body. Its position only keeps it clear of the others until `reset` places it."""
        body = spec.worldbody.add_body(name=name, pos=[0.425, y, PIN_HEIGHT / 2])
        body.add_freejoint(name=name)
        hits = Layer.ROBOT | Layer.LOOSE
        add_shape(body, kind, size, layer=Layer.LOOSE, hits=hits, solref=[0.004, 1], **attributes)
        return body

    # This is the benchmark's integrator. With the one that other families use, strikes average half a pin fewer.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    add_free("ball", -0.4, Geom.mjGEOM_SPHERE, [BALL_RADIUS], density=BALL_DENSITY)
    # A mesh meets a plane at three neighbouring vertices, so a pin would rock for ever. Its mesh therefore ends 1 mm
    # above the table, and it stands on a cylindrical foot.
    spec.add_mesh(name="pin", uservert=revolved([(0.001, 0.0097), *PIN_HULL[1:]], 16).ravel())
    foot_size, foot_centre = (PIN_HULL[0][1], FOOT_HALF_HEIGHT), (0, 0, FOOT_HALF_HEIGHT - FOOT_DEPTH - PIN_HEIGHT / 2)
    for pin in range(task.size):
        body = add_free(f"pin_{pin}", 0.1 + PIN_SPACING * pin, Geom.mjGEOM_MESH, [0], meshname="pin")
        add_shape(body, Geom.mjGEOM_CYLINDER, foot_size, pos=foot_centre, layer=Layer.FOOT, solref=[0.004, 1])
        set_inertia(body, PIN_MASS, PIN_CENTRE_OF_MASS, PIN_INERTIA)
    for sign in (-1, 1):  # the fence: four low walls, 1 m from the robot's base
        add_shape(spec.worldbody, Geom.mjGEOM_BOX, (0.01, 1.02, 0.075), pos=(1.01 * sign, 0, 0.075), hits=Layer.LOOSE)
        add_shape(spec.worldbody, Geom.mjGEOM_BOX, (1.02, 0.01, 0.075), pos=(0, 1.01 * sign, 0.075), hits=Layer.LOOSE)
    add_shape(spec.worldbody, Geom.mjGEOM_PLANE, (1, 1, 0.1), zaxis=(0, -1, 0), hits=Layer.PAD, name="foul_line")


@wp.func
def sample_spot(task: TaskParams, rng: Rng, x: wp.vec2, y: wp.vec2, height: float) -> wp.vec3:
    """Return a start position from ranges of x and y."""
    return wp.vec3(sample_start(task, rng, x[0], x[1]), sample_start(task, rng, y[0], y[1]), height)


@wp.func
def reset(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Place the ball and the head pin at random, and the other pins behind it in rows of two, three and four."""
    place_body(state, w, BALL, sample_spot(task, rng, BALL_X, BALL_Y, BALL_RADIUS), 0.0)
    head = sample_spot(task, rng, HEAD_PIN_X, HEAD_PIN_Y, PIN_HEIGHT / 2.0)
    pin = int(HEAD_PIN)
    for row in range(task.size):
        for column in range(row + 1):
            if pin <= task.size:
                offset = wp.vec3(float(column) - float(row) / 2.0, float(row), 0.0)
                place_body(state, w, pin, head + offset * PIN_SPACING, 0.0)
                pin += 1


@wp.func
def mark_fallen(task: TaskParams, state: State, w: int) -> None:
    """Add the pins that lean too far to `state.marks`. They stay there, even if they right themselves."""
    for pin in range(task.size):
        if wp.quat_rotate(body_rotation(state, w, HEAD_PIN + pin), UP)[2] < FALLEN_COSINE:
            state.marks[w] = state.marks[w] | (1 << pin)


@wp.func
def apply_rules(task: TaskParams, state: State, w: int) -> StepResult:
    """Pay for each pin that has just fallen. At the step limit the episode terminates, as `COMPLETE`."""
    fallen_before = wp.bit_count(state.marks[w])
    mark_fallen(task, state, w)
    outcome = wp.where(state.step[w] >= task.step_limit, int(Outcome.COMPLETE), int(Outcome.RUNNING))
    for body in range(task.size + 1):
        if not within_box(body_position(state, w, body), BOUNDS_LOW, BOUNDS_HIGH):
            outcome = int(Outcome.UNHEALTHY)
    return StepResult(outcome, PIN_REWARD * float(wp.bit_count(state.marks[w]) - fallen_before))


@wp.func
def ball_velocity(state: State, w: int) -> wp.vec3:
    """Return the ball's velocity, world frame [m/s]."""
    return read3(state.qvel[w], ROBOT_DOFS)


@wp.func
def observe(task: TaskParams, state: State, w: int, row: wp.array[float]) -> None:
    """Write the ball's pose, its velocity, and its angular velocity in its own frame; then each pin's pose."""
    write_pose(row, 0, state, w, BALL)
    write3(row, POSE_ENTRIES, ball_velocity(state, w) * VELOCITY_SCALE)
    write3(row, POSE_ENTRIES + 3, read3(state.qvel[w], ROBOT_DOFS + 3))
    for pin in range(task.size):
        write_pose(row, BALL_ENTRIES + POSE_ENTRIES * pin, state, w, HEAD_PIN + pin)


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        observation=named("ball", BALL_NAMES) + numbered("pin", task.size, POSITION + QUATERNION),
        button_states=[],
        dynamics_info=[],
    ),
    reset=reset,
    apply_rules=apply_rules,
    observe=observe,
    derive_state=mark_fallen,  # rebuilds `state.marks` when a state is set from outside
    start_box=((0.20, 0.65), (-0.55, -0.20)),  # the ranges of x and y in which the gripper starts [m]
    max_contacts=lambda task: 96,  # the room that the GPU back end reserves for each world
    sleeps_on_warp=True,  # the GPU back end skips objects that are at rest, as the pins mostly are
    sizes=range(1, 11),
    timestep=1 / 300,  # at 5 ms the ball leaves the fingers too slowly, and the score falls by a fifth
)
