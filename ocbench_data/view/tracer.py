"""A ray tracer for the benchmark's scenes: a few hundred small shapes on a table, lit from straight above.

It draws what MuJoCo Warp's general tracer draws, several times faster. That one searches a tree of shapes for every
ray. Here a first pass, in `ocbench_data.view.culling`, lists the few shapes that each tile of an image can show.
"""

import math
from collections.abc import Sequence

import mujoco
import warp as wp

from ocbench_data.sim.geometry import UP
from ocbench_data.view.culling import (
    CELLS,
    TILE,
    WORD_BITS,
    first_shape,
    place_shapes,
    tiles_across,
    without_first_shape,
)
from ocbench_data.view.scenery import PosedWorlds, Scenery, read_scenery
from ocbench_data.view.shading import light_on, sky_colour, table_colour
from ocbench_data.view.shapes import MISS, Hit, Shape, intersect_shape

wp.set_module_options({"enable_backward": False})

COPLANAR = 1e-6
"""If the distances to two faces differ by less than this fraction, the later shape's face is the one that is seen."""
TABLE, SKY = -1, -2
"""What a ray sees, in place of a shape's index, when it hits no shape."""


@wp.struct
class Ray:
    """A pixel's ray. It starts on the near plane, and a distance of 1 along it adds 1 m of depth."""

    origin: wp.vec3  # in the world frame [m]
    direction: wp.vec3
    tile: int  # the index of the pixel's tile


@wp.func
def pixel_ray(scenery: Scenery, posed: PosedWorlds, world: int, camera: int, y: int, x: int, resolution: int) -> Ray:
    """Return the ray through the centre of the pixel in row y and column x."""
    middle, pixel_size = float(resolution - 1) / 2.0, scenery.pixel_size[camera]
    in_camera_frame = wp.vec3((float(x) - middle) * pixel_size, (middle - float(y)) * pixel_size, -1.0)
    direction = posed.cam_xmat[world, camera] * in_camera_frame
    origin = posed.cam_xpos[world, camera] + scenery.near * direction
    return Ray(origin, direction, (y // TILE) * tiles_across(resolution) + x // TILE)


@wp.func
def nearest_hit(scenery: Scenery, posed: PosedWorlds, world: int, camera: int, ray: Ray) -> tuple[Hit, int]:
    """Return where a ray first hits something, and what it sees there: a shape's index, TABLE or SKY."""
    nearest, seen = Hit(MISS, UP), int(TABLE)
    if ray.direction[2] < 0.0 and ray.origin[2] >= 0.0:
        on_table = ray.origin - ray.origin[2] / ray.direction[2] * ray.direction
        if wp.abs(on_table[0]) <= scenery.table_size[0] and wp.abs(on_table[1]) <= scenery.table_size[1]:
            nearest.distance = -ray.origin[2] / ray.direction[2]
    for word in range(posed.tiles.shape[3]):
        remaining = posed.tiles[world, camera, ray.tile, word]
        while remaining != wp.uint32(0):
            index = first_shape(word, remaining)
            hit = intersect_shape(posed.shapes[world, index], ray.origin, ray.direction)
            if hit.distance < MISS and hit.distance <= nearest.distance + COPLANAR * wp.max(nearest.distance, 1.0):
                nearest, seen = hit, index
            remaining = without_first_shape(remaining)
    if nearest.distance > scenery.far - scenery.near:
        seen = SKY
    return nearest, seen


@wp.func
def to_bytes(colour: wp.vec3) -> wp.vec3ub:
    """Return a colour as bytes. A channel that is brighter than 1 saturates."""
    level = wp.min(colour, wp.vec3(1.0)) * 255.0
    return wp.vec3ub(wp.uint8(level[0]), wp.uint8(level[1]), wp.uint8(level[2]))


@wp.kernel
def trace_colours(scenery: Scenery, posed: PosedWorlds, images: wp.array4d[wp.vec3ub]) -> None:
    """Write each pixel of the (worlds, cameras, H, W) colour images."""
    world, camera, y, x = wp.tid()
    ray = pixel_ray(scenery, posed, world, camera, y, x, images.shape[2])
    hit, seen = nearest_hit(scenery, posed, world, camera, ray)
    if seen == SKY:
        colour = sky_colour(scenery, ray.direction)
    else:
        point, normal = ray.origin + hit.distance * ray.direction, UP
        if seen == TABLE:
            colour = table_colour(scenery, point)
        else:
            colour = posed.shapes[world, seen].colour
            normal = wp.normalize(hit.normal * posed.shapes[world, seen].to_local)
        light = light_on(scenery, posed, world, point, normal, posed.cam_xmat[world, camera] * UP)
        colour = wp.cw_mul(colour, light) * scenery.exposure[camera]
    images[world, camera, y, x] = to_bytes(colour)


class Tracer:
    """Draws a batch of worlds. Build it, and call it, while its device is Warp's current one.

    Args:
        model: A model from `build_visual_model`.
        poses: MuJoCo Warp's arrays that `PosedWorlds` begins with, by name. `place` reads them as they then are.
        resolution: The height and width of an image [pixels].
        exposure: For each camera, the factor by which its light is multiplied.
    """

    def __init__(
        self, model: mujoco.MjModel, poses: dict[str, wp.array], resolution: int, exposure: Sequence[float]
    ) -> None:
        self.resolution = resolution
        self.scenery, self.meshes = read_scenery(model, resolution, exposure)
        self.posed = posed = PosedWorlds()
        for name, array in poses.items():
            setattr(posed, name, array)
        worlds, shapes = len(posed.geom_xpos), len(self.scenery.geoms)
        words = math.ceil(shapes / WORD_BITS)
        posed.shapes = wp.empty((worlds, shapes), dtype=Shape)
        posed.tiles = wp.empty((worlds, model.ncam, math.ceil(resolution / TILE) ** 2, words), dtype=wp.uint32)
        posed.cells = wp.empty((worlds, CELLS**2, words), dtype=wp.uint32)

    def place(self) -> None:
        """Read the present poses and colours of all worlds."""
        self.posed.tiles.zero_()
        self.posed.cells.zero_()
        wp.launch(place_shapes, self.posed.shapes.shape, [self.scenery, self.posed, self.resolution])

    def trace(self, images: wp.array) -> None:
        """Draw the first N worlds, as they were last placed, into an (N, cameras, H, W) array of `wp.vec3ub`."""
        wp.launch(trace_colours, images.shape, [self.scenery, self.posed, images])
