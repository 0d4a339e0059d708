"""The blocks that the block and chamber families share."""

import mujoco
import warp as wp

from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import horizontal_distance, yaw_of
from ocbench_data.sim.rng import Rng, uniform, uniform_in_box
from ocbench_data.sim.scene import Geom, Layer, add_shape
from ocbench_data.sim.state import State, body_position, body_rotation, place_body
from ocbench_data.tasks.family import MOST_DRAWS, Setup, widened
from ocbench_data.tasks.observation import POSITION, QUATERNION, YAW, numbered, show_pose, show_yaw

HALF_EDGE = 0.03
TOLERANCE = 0.04
"""How near to its goal a block, a drawer or a window must be [m]."""
SPACING = 0.09
"""Between the centres of blocks that stand apart [m]."""
CUBE_ENTRIES = 9


def add_cubes(spec: mujoco.MjSpec, count: int) -> None:
    for i in range(count):
        body = spec.worldbody.add_body(name=f"block_{i}", pos=[0.3, 0.1 * i, HALF_EDGE])
        body.add_freejoint(name=body.name)
        hits = Layer.ROBOT | Layer.LOOSE
        add_shape(body, Geom.mjGEOM_BOX, [HALF_EDGE] * 3, layer=Layer.LOOSE, hits=hits, density=1240, solref=[0.004, 1])


def cube_names(count: int) -> list[str]:
    return numbered("block", count, POSITION + QUATERNION + YAW)


@wp.func
def show_cubes(setup: Setup, state: State, w: int, row: wp.array[float]) -> None:
    for cube in range(setup.size):
        show_pose(row, CUBE_ENTRIES * cube, state, w, cube)
        show_yaw(row, CUBE_ENTRIES * cube + 7, yaw_of(body_rotation(state, w, cube)))


@wp.func
def is_clear_of(state: State, w: int, spot: wp.vec3, cubes: int) -> bool:
    """Whether a spot keeps its distance from a set of blocks."""
    for cube in range(4):
        if contains(cubes, cube) and horizontal_distance(spot, body_position(state, w, cube)) < SPACING:
            return False
    return True


@wp.func
def scatter_cube(
    coverage: float, state: State, w: int, rng: Rng, cube: int, others: int, low: wp.vec3, high: wp.vec3
) -> None:
    """Stand a block in an area, apart from the set `others`. A covered area that proves too tight is widened."""
    spot = wp.vec3()
    for attempt in range(MOST_DRAWS):
        spot = wp.lerp((low + high) / 2.0, uniform_in_box(rng, low, high), widened(coverage, attempt))
        if is_clear_of(state, w, spot, others):
            break
    place_body(state, w, cube, spot, uniform(rng, 0.0, wp.tau))


@wp.func
def level_of(setup: Setup, state: State, w: int, cube: int) -> int:
    """How many blocks are lower than this one. Ties go by index."""
    level = int(0)
    height = body_position(state, w, cube)[2]
    for other in range(setup.size):
        z = body_position(state, w, other)[2]
        if z < height or (z == height and other < cube):
            level += 1
    return level


@wp.func
def level_height(level: int) -> float:
    return HALF_EDGE * float(2 * level + 1)


@wp.func
def is_tower(setup: Setup, state: State, w: int) -> bool:
    """Whether the blocks stand one on another on the table, anywhere and in any order."""
    base = wp.vec3()
    for cube in range(setup.size):
        if level_of(setup, state, w, cube) == 0:
            base = body_position(state, w, cube)
    for cube in range(setup.size):
        position = body_position(state, w, cube)
        sag = position[2] - level_height(level_of(setup, state, w, cube))
        if horizontal_distance(position, base) > TOLERANCE or wp.abs(sag) > HALF_EDGE:
            return False
    return True
