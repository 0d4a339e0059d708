"""The ray tracer's first pass, which finds the few shapes that each ray may hit.

Each image is cut into square tiles, and the table into square cells. Every shape adds itself to the tiles that its
bounding box covers in each image, and to the cells that lie under that box. A camera's ray then tests only the shapes
of its tile, and a shadow ray, which goes straight up, only those of its cell. Most test none.
"""

import warp as wp

from ocbench_data.view.scenery import PosedWorlds, Scenery
from ocbench_data.view.shapes import MISS

wp.set_module_options({"enable_backward": False})

TILE = 4
"""The pixels along the side of a tile."""
CELLS, CELL_WIDTH, GRID_CORNER = 128, 0.0125, wp.vec2(-0.3, -0.8)
"""The grid over the table: cells along a side, their width [m], and its corner [m]. Edge cells stand for all beyond."""
WORD_BITS = 32
"""A set of shapes has a word for every so many shapes."""
BOX_CORNERS = 8


@wp.func
def tiles_across(resolution: int) -> int:
    """Return how many tiles lie along the side of an image."""
    return (resolution + TILE - 1) // TILE


@wp.func
def cell_under(point: wp.vec3) -> wp.vec2i:
    """Return the column and row of the table's cell that lies under a point."""
    x, y = (point[0] - GRID_CORNER[0]) / CELL_WIDTH, (point[1] - GRID_CORNER[1]) / CELL_WIDTH
    return wp.vec2i(int(wp.clamp(x, 0.0, float(CELLS - 1))), int(wp.clamp(y, 0.0, float(CELLS - 1))))


@wp.func
def first_shape(word: int, bits: wp.uint32) -> int:
    """Return the lowest index among the shapes in `bits`, which is word number `word` of a set, and is not 0."""
    return WORD_BITS * word + int(wp.bit_count(~bits & (bits - wp.uint32(1))))


@wp.func
def without_first_shape(bits: wp.uint32) -> wp.uint32:
    """Return a word of a set with its lowest bit cleared."""
    return bits & (bits - wp.uint32(1))


@wp.func
def _add_to_rectangle(sets: wp.array2d[wp.uint32], width: int, low: wp.vec2i, high: wp.vec2i, shape: int) -> None:
    """Add a shape to the sets from `low` to `high`, inclusive, of a grid that is stored row by row."""
    for y in range(low[1], high[1] + 1):
        for x in range(low[0], high[0] + 1):
            wp.atomic_or(sets, y * width + x, shape // WORD_BITS, wp.uint32(1) << wp.uint32(shape % WORD_BITS))


@wp.func
def _box_corner(centre: wp.vec3, half_axes: wp.mat33, corner: int) -> wp.vec3:
    """Return a corner of a box. The three bits of `corner` say on which side of each axis it lies."""
    sides = wp.vec3(float(corner & 1), float((corner >> 1) & 1), float(corner >> 2))
    return centre + half_axes * (2.0 * sides - wp.vec3(1.0))


@wp.func
def _image_bounds(
    centre: wp.vec3, half_axes: wp.mat33, near: float, pixel_size: float, resolution: int
) -> tuple[wp.vec2, wp.vec2]:
    """Return the least and greatest pixel coordinates of a box, given in the frame of a camera that looks along -z.

    The box's outline comes from its corners, and from the points where its edges cross the near plane.
    """
    low, high = wp.vec2(MISS), wp.vec2(-MISS)
    for edge in range(3 * BOX_CORNERS):  # three edges leave each corner
        start = _box_corner(centre, half_axes, edge // 3)
        end = _box_corner(centre, half_axes, (edge // 3) ^ (1 << (edge % 3)))
        if -start[2] < near and -end[2] >= near:
            start = wp.lerp(start, end, (near + start[2]) / (start[2] - end[2]))
        elif -start[2] < near:
            continue
        pixel = wp.vec2(start[0], -start[1]) / (-start[2] * pixel_size) + wp.vec2(float(resolution) / 2.0)
        low, high = wp.min(low, pixel), wp.max(high, pixel)
    return wp.max(low, wp.vec2(0.0)), wp.min(high, wp.vec2(float(resolution - 1)))


@wp.kernel
def place_shapes(scenery: Scenery, posed: PosedWorlds, resolution: int) -> None:
    """Fill in `posed.shapes`, and add each shape to its cells and tiles, which must start empty."""
    world, index = wp.tid()
    geom, shape = scenery.geoms[index], scenery.templates[index]
    wxyz, rgba = posed.geom_xquat[world, geom], posed.geom_rgba[world, geom]
    rotation = wp.quat_to_matrix(wp.quat(wxyz[1], wxyz[2], wxyz[3], wxyz[0]))
    shape.position = posed.geom_xpos[world, geom]
    shape.to_local = wp.transpose(rotation)
    shape.colour = wp.vec3(rgba[0], rgba[1], rgba[2])

    centre = shape.position + rotation * scenery.bounds[index, 0]
    half_axes = rotation * wp.diag(scenery.bounds[index, 1])
    extent = wp.vec3()
    for axis in range(3):
        extent[axis] = wp.dot(wp.abs(half_axes[axis]), wp.vec3(1.0))
    shape.top = centre[2] + extent[2]
    posed.shapes[world, index] = shape
    _add_to_rectangle(posed.cells[world], CELLS, cell_under(centre - extent), cell_under(centre + extent), index)

    for camera in range(posed.tiles.shape[1]):
        to_camera = wp.transpose(posed.cam_xmat[world, camera])
        seen_centre, seen_axes = to_camera * (centre - posed.cam_xpos[world, camera]), to_camera * half_axes
        low, high = _image_bounds(seen_centre, seen_axes, scenery.near, scenery.pixel_size[camera], resolution)
        if low[0] < high[0] + 1.0 and low[1] < high[1] + 1.0:  # the box is in view
            first, last = wp.vec2i(int(low[0]), int(low[1])) / TILE, wp.vec2i(int(high[0]), int(high[1])) / TILE
            _add_to_rectangle(posed.tiles[world, camera], tiles_across(resolution), first, last, index)
