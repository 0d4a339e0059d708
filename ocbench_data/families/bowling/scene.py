"""The bowling family: push a ball at ten pins from behind a foul line. Body 0 is the ball and body 1 the head pin."""

from collections.abc import Sequence

import mujoco
import numpy as np
import warp as wp

from ocbench_data.outcome import Outcome
from ocbench_data.sim.geometry import UP, within_box
from ocbench_data.sim.rng import Rng
from ocbench_data.sim.robot import ROBOT_DOFS
from ocbench_data.sim.scene import Geom, Layer, add_shape, set_inertia
from ocbench_data.sim.state import State, body_position, body_rotation, place_body, read3, write3
from ocbench_data.tasks.family import Columns, Family, Setup, Verdict, covering
from ocbench_data.tasks.observation import POSITION, QUATERNION, named, numbered, show_pose
from ocbench_data.tasks.registry import Task

BALL, HEAD_PIN = 0, 1
BALL_RADIUS, PIN_HEIGHT, PIN_SPACING = 0.0425, 0.15, 0.08
# fmt: off
PIN_HULL = [  # height, radius
    (0, 0.0092), (0.010, 0.0139), (0.016, 0.0165), (0.024, 0.0190), (0.034, 0.0214), (0.044, 0.0227),
    (0.054, 0.0222), (0.140, 0.0109), (0.144, 0.0097), (0.1475, 0.0066), (0.150, 0.0012),
]
# fmt: on
FOOT_DEPTH = 0.00028
"""How far a pin's foot reaches below its hull, so that it rests at the height that it does in the benchmark [m]."""


def revolved(profile: Sequence[tuple[float, float]], sides: int) -> np.ndarray:
    """The (ring, side, xyz) vertices of a pin's (height, radius) profile, about its mid-height."""
    height, radius = np.array(profile).T[..., None]
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height - PIN_HEIGHT / 2), -1)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    def add_loose(name: str, y: float, kind: mujoco.mjtGeom, size: list[float], **attributes: object) -> mujoco.MjsBody:
        body = spec.worldbody.add_body(name=name, pos=[0.425, y, PIN_HEIGHT / 2])
        body.add_freejoint(name=name)
        hits = Layer.ROBOT | Layer.LOOSE
        add_shape(body, kind, size, layer=Layer.LOOSE, hits=hits, solref=[0.004, 1], **attributes)
        return body

    # The benchmark's own integrator. Under `discrete`, at any step, a strike topples half a pin fewer.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    add_loose("ball", -0.4, Geom.mjGEOM_SPHERE, [BALL_RADIUS], density=200)
    # A mesh meets a plane at three neighbouring vertices, so a pin would rock for ever. It stands on a disc instead.
    spec.add_mesh(name="pin", uservert=revolved([(0.001, 0.0097), *PIN_HULL[1:]], 16).ravel())
    for pin in range(task.size):
        body = add_loose(f"pin_{pin}", 0.1 + PIN_SPACING * pin, Geom.mjGEOM_MESH, [0], meshname="pin")
        foot = (0, 0, 0.002 - FOOT_DEPTH - PIN_HEIGHT / 2)
        add_shape(body, Geom.mjGEOM_CYLINDER, (PIN_HULL[0][1], 0.002), pos=foot, layer=Layer.FOOT, solref=[0.004, 1])
        set_inertia(body, 0.0045, (0, 0, -0.019), (5.5e-6, 5.5e-6, 0.785e-6))
    for sign in (-1, 1):  # the fence
        add_shape(spec.worldbody, Geom.mjGEOM_BOX, (0.01, 1.02, 0.075), pos=(1.01 * sign, 0, 0.075), hits=Layer.LOOSE)
        add_shape(spec.worldbody, Geom.mjGEOM_BOX, (1.02, 0.01, 0.075), pos=(0, 1.01 * sign, 0.075), hits=Layer.LOOSE)
    add_shape(spec.worldbody, Geom.mjGEOM_PLANE, (1, 1, 0.1), zaxis=(0, -1, 0), hits=Layer.PAD, name="foul_line")


@wp.func
def start(setup: Setup, state: State, w: int, rng: Rng) -> None:
    ball = wp.vec3(covering(setup, rng, 0.275, 0.575), covering(setup, rng, -0.48, -0.28), BALL_RADIUS)
    head = wp.vec3(covering(setup, rng, 0.325, 0.525), covering(setup, rng, 0.18, 0.38), PIN_HEIGHT / 2.0)
    place_body(state, w, BALL, ball, 0.0)
    pin = int(HEAD_PIN)
    for row in range(setup.size):
        for column in range(row + 1):
            if pin <= setup.size:
                offset = wp.vec3(float(column) - float(row) / 2.0, float(row), 0.0)
                place_body(state, w, pin, head + offset * PIN_SPACING, 0.0)
                pin += 1


@wp.func
def mark_fallen(setup: Setup, state: State, w: int) -> None:
    """A pin that has once leant by more than 41.4 degrees stays down."""
    for pin in range(setup.size):
        if wp.quat_rotate(body_rotation(state, w, HEAD_PIN + pin), UP)[2] < 0.75:
            state.marks[w] = state.marks[w] | (1 << pin)


@wp.func
def judge(setup: Setup, state: State, w: int) -> Verdict:
    before = wp.bit_count(state.marks[w])
    mark_fallen(setup, state, w)
    outcome = wp.where(state.step[w] >= setup.step_limit, int(Outcome.COMPLETE), int(Outcome.RUNNING))
    for body in range(setup.size + 1):
        if not within_box(body_position(state, w, body), wp.vec3(-1.2, -1.2, -0.18), wp.vec3(1.2, 1.2, 0.65)):
            outcome = int(Outcome.UNHEALTHY)
    return Verdict(outcome, 0.1 * float(wp.bit_count(state.marks[w]) - before))


@wp.func
def ball_velocity(state: State, w: int) -> wp.vec3:
    return read3(state.qvel[w], ROBOT_DOFS)


@wp.func
def observe(setup: Setup, state: State, w: int, row: wp.array[float]) -> None:
    show_pose(row, 0, state, w, BALL)
    write3(row, 7, ball_velocity(state, w) * 10.0)
    write3(row, 10, read3(state.qvel[w], ROBOT_DOFS + 3))
    for pin in range(setup.size):
        show_pose(row, 13 + 7 * pin, state, w, HEAD_PIN + pin)


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        named("ball", [*POSITION, *QUATERNION, "vx", "vy", "vz", "wx", "wy", "wz"])
        + numbered("pin", task.size, POSITION + QUATERNION),
        [],
        [],
    ),
    start=start,
    judge=judge,
    observe=observe,
    arrange=mark_fallen,
    start_box=((0.20, 0.65), (-0.55, -0.20)),
    contacts=lambda task: 96,
    sleeps_on_warp=True,
    sizes=range(1, 11),
    timestep=1 / 300,  # at 5 ms the ball leaves the fingers too slowly, and the score falls by a fifth
)
