"""The blocks that the block and chamber families share: their model, their placement and their observation.

Blocks are cubes, and are the first `task.size` free bodies of a scene. A set of blocks is a bit mask, and `w` is the
index of a world.
"""

import mujoco
import warp as wp

from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import horizontal_distance, yaw_of
from ocbench_data.sim.rng import Rng, uniform, uniform_in_box
from ocbench_data.sim.scene import Geom, Layer, add_shape
from ocbench_data.sim.state import State, body_position, body_rotation, place_body
from ocbench_data.tasks.family import TaskParams
from ocbench_data.tasks.observation import POSE_ENTRIES, POSITION, QUATERNION, YAW, numbered, write_pose, write_yaw
from ocbench_data.tasks.starts import MAX_DRAWS, widened_coverage

MAX_CUBES = 4
HALF_EDGE = 0.03
"""Half of a block's edge, which is also the height of its centre when it stands on the table [m]."""
DENSITY = 1240  # [kg/m^3]
TOLERANCE = 0.04
"""How near to its goal a block, a drawer or a window must be [m]."""
SPACING = 0.09
"""The least horizontal distance between the centres of blocks that are placed apart [m]."""
CUBE_ENTRIES = len(POSITION + QUATERNION + YAW)
"""The number of observation entries per block."""


def add_cubes(spec: mujoco.MjSpec, count: int) -> None:
    """Add `count` free blocks, named `block_0` and so on, to a model."""
    hits = Layer.ROBOT | Layer.LOOSE
    for i in range(count):
        body = spec.worldbody.add_body(name=f"block_{i}", pos=[0.3, 0.1 * i, HALF_EDGE])
        body.add_freejoint(name=body.name)
        size = [HALF_EDGE] * 3
        add_shape(body, Geom.mjGEOM_BOX, size, layer=Layer.LOOSE, hits=hits, density=DENSITY, solref=[0.004, 1])


def cube_names(count: int) -> list[str]:
    """Return the names of the observation entries that `observe_cubes` writes."""
    return numbered("block", count, POSITION + QUATERNION + YAW)


@wp.func
def observe_cubes(task: TaskParams, state: State, w: int, row: wp.array[float]) -> None:
    """Write each block's position, quaternion and yaw at the start of `row`."""
    for cube in range(task.size):
        write_pose(row, CUBE_ENTRIES * cube, state, w, cube)
        write_yaw(row, CUBE_ENTRIES * cube + POSE_ENTRIES, yaw_of(body_rotation(state, w, cube)))


@wp.func
def is_clear_of(state: State, w: int, spot: wp.vec3, cubes: int) -> bool:
    """Return whether a point is at least `SPACING` from each of a set of blocks, horizontally."""
    for cube in range(MAX_CUBES):
        if contains(cubes, cube) and horizontal_distance(spot, body_position(state, w, cube)) < SPACING:
            return False
    return True


@wp.func
def scatter_cube(
    coverage: float, state: State, w: int, rng: Rng, cube: int, others: int, low: wp.vec3, high: wp.vec3
) -> None:
    """Put a block at a random position and yaw in the box from `low` to `high`, clear of the set of blocks `others`.

    Only the fraction `coverage` of the box, about its middle, is used, unless that proves too tight.
    """
    spot = wp.vec3()
    for attempt in range(MAX_DRAWS):
        spot = wp.lerp((low + high) / 2.0, uniform_in_box(rng, low, high), widened_coverage(coverage, attempt))
        if is_clear_of(state, w, spot, others):
            break
    place_body(state, w, cube, spot, uniform(rng, 0.0, wp.tau))


@wp.func
def level_of(task: TaskParams, state: State, w: int, cube: int) -> int:
    """Return how many blocks are lower than this one. Of two at the same height, the first counts as lower."""
    level = int(0)
    height = body_position(state, w, cube)[2]
    for other in range(task.size):
        z = body_position(state, w, other)[2]
        if z < height or (z == height and other < cube):
            level += 1
    return level


@wp.func
def level_height(level: int) -> float:
    """Return the height of the centre of a block that stands on `level` others [m]."""
    return HALF_EDGE * float(2 * level + 1)


@wp.func
def is_tower(task: TaskParams, state: State, w: int) -> bool:
    """Return whether all the blocks stand one on another on the table, anywhere and in any order."""
    base = wp.vec3()
    for cube in range(task.size):
        if level_of(task, state, w, cube) == 0:
            base = body_position(state, w, cube)
    for cube in range(task.size):
        position = body_position(state, w, cube)
        height_error = position[2] - level_height(level_of(task, state, w, cube))
        if horizontal_distance(position, base) > TOLERANCE or wp.abs(height_error) > HALF_EDGE:
            return False
    return True
