"""The hanoi family: move a tower of slab-shaped disks from the middle peg to an outer one. Disk 0 is the smallest."""

import mujoco
import warp as wp

from ocbench_data.sim.geometry import UP, at_height, horizontal_distance, wrap_angle, yaw_of
from ocbench_data.sim.rng import Rng
from ocbench_data.sim.scene import Geom, Layer, add_shape
from ocbench_data.sim.state import State, body_position, body_rotation, place_body, place_mocap, read3, write3
from ocbench_data.tasks.family import Columns, Family, Setup, Verdict, bodies_are_healthy, covering, sparse_verdict
from ocbench_data.tasks.observation import POSITION, YAW, numbered, show_position, show_yaw
from ocbench_data.tasks.registry import Task

SHIFTED_PEGS = 2
"""The number of the task whose pegs are placed at random."""
PEG_HEIGHT = 0.168
HALF_WIDTH, HALF_THICKNESS, HALF_HOLE = 0.028, 0.02, 0.018
NEAR = 0.04
"""A disk whose centre is this near to a peg's axis is *at* that peg [m]."""


@wp.func
def half_length(disk: int) -> float:
    return 0.065 + 0.015 * float(disk)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    hits = Layer.ROBOT | Layer.LOOSE
    for peg in range(3):
        position = [0.425, 0.3 * (peg - 1), PEG_HEIGHT / 2]
        body = spec.worldbody.add_body(name=f"peg_{peg}", pos=position, mocap=task.number == SHIFTED_PEGS)
        add_shape(body, Geom.mjGEOM_BOX, (0.01, 0.01, PEG_HEIGHT / 2), hits=hits, solref=[0.004, 1])
    for disk in range(task.size):
        body = spec.worldbody.add_body(name=f"disk_{disk}", pos=[0.425, 0, level_height(task.size - 1 - disk)])
        body.add_freejoint(name=body.name)
        length = half_length(disk)
        rail, end = (HALF_WIDTH - HALF_HOLE) / 2, (length - HALF_HOLE) / 2
        for sign in (-1, 1):
            for centre, size in (
                ((sign * (HALF_HOLE + rail), 0, 0), (rail, length, HALF_THICKNESS)),
                ((0, sign * (HALF_HOLE + end), 0), (HALF_HOLE, end, HALF_THICKNESS)),
            ):
                add_shape(body, Geom.mjGEOM_BOX, size, pos=centre, layer=Layer.LOOSE, hits=hits, density=100)


@wp.func
def level_height(level: int) -> float:
    return HALF_THICKNESS * float(2 * level + 1)


@wp.func
def peg_position(state: State, w: int, peg: int) -> wp.vec3:
    return read3(state.dynamics_info[w], 4 * peg)


@wp.func
def peg_yaw(state: State, w: int, peg: int) -> float:
    return state.dynamics_info[w, 4 * peg + 3]


@wp.func
def aligned_yaw(state: State, w: int, peg: int) -> float:
    """The yaw of a disk that is square to the peg, with its long sides roughly along y."""
    return wrap_angle(peg_yaw(state, w, peg), wp.half_pi)


@wp.func
def off_axis(state: State, w: int, disk: int, peg: int) -> float:
    return horizontal_distance(body_position(state, w, disk), peg_position(state, w, peg))


@wp.func
def nearest_peg(state: State, w: int, disk: int) -> int:
    return int(
        wp.argmin(wp.vec3(off_axis(state, w, disk, 0), off_axis(state, w, disk, 1), off_axis(state, w, disk, 2)))
    )


@wp.func
def peg_of(state: State, w: int, disk: int) -> int:
    """The peg that a disk is at, or -1."""
    peg = nearest_peg(state, w, disk)
    return wp.where(off_axis(state, w, disk, peg) <= NEAR, peg, -1)


@wp.func
def is_dropped(state: State, w: int, disk: int) -> bool:
    up = wp.quat_rotate_inv(body_rotation(state, w, disk), UP)
    depth = wp.dot(wp.abs(up), wp.vec3(HALF_WIDTH, half_length(disk), HALF_THICKNESS))
    return body_position(state, w, disk)[2] <= depth and peg_of(state, w, disk) < 0


@wp.func
def is_under_larger(setup: Setup, state: State, w: int, disk: int) -> bool:
    """Whether the next disk up this one's peg, within 0.08, is a larger one."""
    peg = peg_of(state, w, disk)
    above = int(-1)
    gap = float(0.08)
    for other in range(setup.size):
        rise = body_position(state, w, other)[2] - body_position(state, w, disk)[2]
        if peg >= 0 and peg_of(state, w, other) == peg and rise > 0.0 and rise <= gap:
            above = other
            gap = rise
    return above > disk


@wp.func
def is_tower_on(setup: Setup, state: State, w: int, peg: int) -> bool:
    """Whether every disk is threaded on the peg, at its own level."""
    for disk in range(setup.size):
        sag = body_position(state, w, disk)[2] - level_height(setup.size - 1 - disk)
        if off_axis(state, w, disk, peg) > HALF_HOLE or wp.abs(sag) > 0.03:
            return False
    return True


@wp.func
def start(setup: Setup, state: State, w: int, rng: Rng) -> None:
    for peg in range(3):
        position = wp.vec3(0.425, 0.3 * float(peg - 1), PEG_HEIGHT / 2.0)
        yaw = float(0.0)
        if setup.number == SHIFTED_PEGS:
            position += wp.vec3(covering(setup, rng, -0.05, 0.05), covering(setup, rng, -0.025, 0.025), 0.0)
            yaw = covering(setup, rng, 0.0, wp.half_pi)
        write3(state.dynamics_info[w], 4 * peg, position)
        state.dynamics_info[w, 4 * peg + 3] = yaw
    for disk in range(setup.size):
        centre = at_height(peg_position(state, w, 1), level_height(setup.size - 1 - disk))
        place_body(state, w, disk, centre, aligned_yaw(state, w, 1))


@wp.func
def arrange(setup: Setup, state: State, w: int) -> None:
    for peg in range(state.mocap_pos.shape[1]):
        place_mocap(state, w, peg, peg_position(state, w, peg), peg_yaw(state, w, peg))


@wp.func
def judge(setup: Setup, state: State, w: int) -> Verdict:
    failed = bool(False)
    for disk in range(setup.size):
        failed = failed or is_dropped(state, w, disk) or is_under_larger(setup, state, w, disk)
    solved = is_tower_on(setup, state, w, 0) or is_tower_on(setup, state, w, 2)
    return sparse_verdict(bodies_are_healthy(setup, state, w), failed, solved)


@wp.func
def observe(setup: Setup, state: State, w: int, row: wp.array[float]) -> None:
    for disk in range(setup.size):
        show_position(row, 5 * disk, body_position(state, w, disk))
        show_yaw(row, 5 * disk + 3, yaw_of(body_rotation(state, w, disk)))
    for peg in range(3):
        show_position(row, 5 * (setup.size + peg), peg_position(state, w, peg))
        show_yaw(row, 5 * (setup.size + peg) + 3, peg_yaw(state, w, peg))


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        numbered("disk", task.size, POSITION + YAW) + numbered("peg", 3, POSITION + YAW),
        [],
        numbered("peg", 3, [*POSITION, "yaw"]),
    ),
    start=start,
    judge=judge,
    observe=observe,
    arrange=arrange,
    start_box=((0.18, 0.67), (-0.50, 0.50)),
    contacts=lambda task: 32 + 48 * task.size,
    sleeps_on_warp=True,
    sizes=range(1, 4),
)
