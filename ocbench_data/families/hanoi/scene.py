"""The scene and rules of the hanoi family: move a tower of disks from the middle peg to an outer one.

A disk is a rectangular slab with a square hole, and disk 0 is the smallest. `task.size` is the number of disks.
`dynamics_info` holds the x, y, z and yaw of each of the three pegs. `w` is the index of a world, and positions are in
the world frame.
"""

import mujoco
import warp as wp

from ocbench_data.sim.geometry import UP, at_height, horizontal_distance, wrap_angle, yaw_of
from ocbench_data.sim.rng import Rng
from ocbench_data.sim.scene import Geom, Layer, add_shape
from ocbench_data.sim.state import State, body_position, body_rotation, place_body, place_mocap, read3, write3
from ocbench_data.tasks.family import Columns, Family, StepResult, TaskParams
from ocbench_data.tasks.observation import POSITION, YAW, numbered, write_position, write_yaw
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.rules import bodies_are_healthy, sparse_reward
from ocbench_data.tasks.starts import sample_start

SHIFTED_PEGS = 2
"""The number of the task whose pegs are placed at random."""
PEGS, START_PEG = 3, 1
PEG_X, PEG_SPACING = 0.425, 0.3  # the pegs stand in a row along y [m]
PEG_SHIFT_X, PEG_SHIFT_Y = 0.05, 0.025  # the most by which a peg is shifted [m]
PEG_HEIGHT, PEG_HALF_WIDTH = 0.168, 0.01  # [m]

HALF_WIDTH, HALF_THICKNESS, HALF_HOLE = 0.028, 0.02, 0.018  # of every disk [m]
SMALLEST_HALF_LENGTH, HALF_LENGTH_STEP = 0.065, 0.015  # [m]
DISK_DENSITY = 100  # [kg/m^3]

NEAR = 0.04
"""A disk whose centre is this near to a peg's axis is *at* that peg, at any height [m]."""
LEVEL_TOLERANCE = 0.03
"""How far from the height of its level a disk may be and count as being there [m]."""
STACKED_DISTANCE = 0.08
"""A disk counts as being on another if its centre is at most this far above the other's [m]."""

INFO_NAMES, OBSERVED_NAMES = [*POSITION, "yaw"], POSITION + YAW
INFO_ENTRIES, OBSERVED_ENTRIES = len(INFO_NAMES), len(OBSERVED_NAMES)


@wp.func
def half_length(disk: int) -> float:
    """Return half of a disk's length, which lies along its own y [m]."""
    return SMALLEST_HALF_LENGTH + HALF_LENGTH_STEP * float(disk)


@wp.func
def level_height(level: int) -> float:
    """Return the height of the centre of a disk that lies on `level` others [m]."""
    return HALF_THICKNESS * float(2 * level + 1)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    """Add the pegs and the disks. A disk is four boxes round its hole: two long rails, and a block at each end."""
    hits = Layer.ROBOT | Layer.LOOSE
    for peg in range(PEGS):
        position = [PEG_X, PEG_SPACING * (peg - 1), PEG_HEIGHT / 2]
        body = spec.worldbody.add_body(name=f"peg_{peg}", pos=position, mocap=task.number == SHIFTED_PEGS)
        add_shape(body, Geom.mjGEOM_BOX, (PEG_HALF_WIDTH, PEG_HALF_WIDTH, PEG_HEIGHT / 2), hits=hits, solref=[0.004, 1])
    for disk in range(task.size):
        body = spec.worldbody.add_body(name=f"disk_{disk}", pos=[PEG_X, 0, level_height(task.size - 1 - disk)])
        body.add_freejoint(name=body.name)
        length = half_length(disk)
        rail, end = (HALF_WIDTH - HALF_HOLE) / 2, (length - HALF_HOLE) / 2
        for sign in (-1, 1):
            for centre, size in (
                ((sign * (HALF_HOLE + rail), 0, 0), (rail, length, HALF_THICKNESS)),
                ((0, sign * (HALF_HOLE + end), 0), (HALF_HOLE, end, HALF_THICKNESS)),
            ):
                add_shape(body, Geom.mjGEOM_BOX, size, pos=centre, layer=Layer.LOOSE, hits=hits, density=DISK_DENSITY)


@wp.func
def peg_position(state: State, w: int, peg: int) -> wp.vec3:
    """Return the centre of a peg, which is half way up it [m]."""
    return read3(state.dynamics_info[w], INFO_ENTRIES * peg)


@wp.func
def peg_yaw(state: State, w: int, peg: int) -> float:
    return state.dynamics_info[w, INFO_ENTRIES * peg + 3]


@wp.func
def aligned_yaw(state: State, w: int, peg: int) -> float:
    """Return the yaw of a disk that is square to a peg, with its long sides roughly along y [rad]."""
    return wrap_angle(peg_yaw(state, w, peg), wp.half_pi)


@wp.func
def off_axis(state: State, w: int, disk: int, peg: int) -> float:
    """Return the distance of a disk's centre from a peg's axis [m]."""
    return horizontal_distance(body_position(state, w, disk), peg_position(state, w, peg))


@wp.func
def nearest_peg(state: State, w: int, disk: int) -> int:
    """Return the peg that is nearest to a disk, however far away."""
    distances = wp.vec3(off_axis(state, w, disk, 0), off_axis(state, w, disk, 1), off_axis(state, w, disk, 2))
    return int(wp.argmin(distances))


@wp.func
def peg_of(state: State, w: int, disk: int) -> int:
    """Return the peg that a disk is at, or -1."""
    peg = nearest_peg(state, w, disk)
    return wp.where(off_axis(state, w, disk, peg) <= NEAR, peg, -1)


@wp.func
def is_dropped(state: State, w: int, disk: int) -> bool:
    """Return whether a disk touches the table while it is at no peg."""
    up = wp.quat_rotate_inv(body_rotation(state, w, disk), UP)
    lowest_corner_depth = wp.dot(wp.abs(up), wp.vec3(HALF_WIDTH, half_length(disk), HALF_THICKNESS))
    return body_position(state, w, disk)[2] <= lowest_corner_depth and peg_of(state, w, disk) < 0


@wp.func
def is_under_larger(task: TaskParams, state: State, w: int, disk: int) -> bool:
    """Return whether the disk that is directly on this one, at the same peg, is a larger one."""
    peg = peg_of(state, w, disk)
    above = int(-1)
    least_rise = float(STACKED_DISTANCE)
    for other in range(task.size):
        rise = body_position(state, w, other)[2] - body_position(state, w, disk)[2]
        if peg >= 0 and peg_of(state, w, other) == peg and rise > 0.0 and rise <= least_rise:
            above = other
            least_rise = rise
    return above > disk


@wp.func
def is_tower_on(task: TaskParams, state: State, w: int, peg: int) -> bool:
    """Return whether every disk is threaded on a peg, at its own level."""
    for disk in range(task.size):
        height_error = body_position(state, w, disk)[2] - level_height(task.size - 1 - disk)
        if off_axis(state, w, disk, peg) > HALF_HOLE or wp.abs(height_error) > LEVEL_TOLERANCE:
            return False
    return True


@wp.func
def reset(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Place the pegs, and stack the disks on the middle one."""
    for peg in range(PEGS):
        position = wp.vec3(PEG_X, PEG_SPACING * float(peg - 1), PEG_HEIGHT / 2.0)
        yaw = float(0.0)
        if task.number == SHIFTED_PEGS:
            shift_x = sample_start(task, rng, -PEG_SHIFT_X, PEG_SHIFT_X)
            position += wp.vec3(shift_x, sample_start(task, rng, -PEG_SHIFT_Y, PEG_SHIFT_Y), 0.0)
            yaw = sample_start(task, rng, 0.0, wp.half_pi)
        write3(state.dynamics_info[w], INFO_ENTRIES * peg, position)
        state.dynamics_info[w, INFO_ENTRIES * peg + 3] = yaw
    for disk in range(task.size):
        centre = at_height(peg_position(state, w, START_PEG), level_height(task.size - 1 - disk))
        place_body(state, w, disk, centre, aligned_yaw(state, w, START_PEG))


@wp.func
def derive_state(task: TaskParams, state: State, w: int) -> None:
    """Move the pegs to where `dynamics_info` has them. Only shifted pegs are mocap bodies: fixed ones need nothing."""
    for peg in range(state.mocap_pos.shape[1]):
        place_mocap(state, w, peg, peg_position(state, w, peg), peg_yaw(state, w, peg))


@wp.func
def apply_rules(task: TaskParams, state: State, w: int) -> StepResult:
    """Pay 1 for a tower on an outer peg. Dropping a disk, or putting it on a smaller one, fails the episode."""
    failed = bool(False)
    for disk in range(task.size):
        failed = failed or is_dropped(state, w, disk) or is_under_larger(task, state, w, disk)
    solved = is_tower_on(task, state, w, 0) or is_tower_on(task, state, w, PEGS - 1)
    return sparse_reward(bodies_are_healthy(task, state, w), failed, solved)


@wp.func
def observe(task: TaskParams, state: State, w: int, row: wp.array[float]) -> None:
    """Write the position and the yaw of each disk, and then of each peg."""
    for disk in range(task.size):
        write_position(row, OBSERVED_ENTRIES * disk, body_position(state, w, disk))
        write_yaw(row, OBSERVED_ENTRIES * disk + 3, yaw_of(body_rotation(state, w, disk)))
    for peg in range(PEGS):
        write_position(row, OBSERVED_ENTRIES * (task.size + peg), peg_position(state, w, peg))
        write_yaw(row, OBSERVED_ENTRIES * (task.size + peg) + 3, peg_yaw(state, w, peg))


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        observation=numbered("disk", task.size, OBSERVED_NAMES) + numbered("peg", PEGS, OBSERVED_NAMES),
        button_states=[],
        dynamics_info=numbered("peg", PEGS, INFO_NAMES),
    ),
    reset=reset,
    apply_rules=apply_rules,
    observe=observe,
    derive_state=derive_state,
    max_contacts=lambda task: 32 + 48 * task.size,
    sleeps_on_warp=True,
    sizes=range(1, 4),
)
