"""A ray tracer for the benchmark's scenes: a few hundred small shapes on a table, lit from straight above.

It draws what MuJoCo Warp's general tracer draws, several times faster. That one searches a tree for every ray. Here
each shape first marks the tiles of each image that it may cover, and the cells of the table that it may shade, so that
most rays test no shape at all.
"""

import mujoco
import numpy as np
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.view.shapes import MESH, MISS, Geom, Hit, Shape, enter_shape

wp.set_module_options({"enable_backward": False})

TILE = 4
"""Pixels along the side of a tile."""
SHADOW_CELLS, SHADOW_CELL, SHADOW_CORNER = 128, 0.0125, wp.vec2(-0.3, -0.8)
"""The grid over the table: cells along a side, their width [m], and its corner. Edge cells stand for all beyond."""
VISIBLE_GROUPS = 3
COPLANAR = 1e-6
"""Of two faces whose distances differ by a smaller share, the later shape's is seen."""
SHADOW_OFFSET = 1e-4
"""A shadow ray starts this far off its surface, so as not to hit it [m]."""
UP = wp.constant(wp.vec3(0.0, 0.0, 1.0))


@wp.struct
class Scenery:
    """What is the same in every world."""

    geoms: wp.array[int]  # per shape: its index in the model
    templates: wp.array[Shape]  # per shape: its kind, size and mesh
    bounds: wp.array2d[wp.vec3]  # (shape, 2): the centre and half extents of its bounding box, in its own frame
    pixel_size: wp.array[float]  # per camera: the width of a pixel at a depth of 1
    near: float  # the least and the greatest depth that is drawn [m]
    far: float
    table_size: wp.vec2  # half extents [m]
    table_colour: wp.vec3
    table: wp.array2d[wp.vec4ub]
    sky: wp.array2d[wp.vec4ub]  # the six faces of a cube, one below the other
    sky_margin: float  # half a texel, as a share of a face
    ambient: wp.vec3
    headlight: wp.vec3  # shines along each camera's axis
    sun: wp.vec3  # shines straight down, and casts shadows
    lamp: wp.vec3  # shines down from `lamp_position`, fading with the cosine of the angle
    lamp_position: wp.vec3


@wp.struct
class Frame:
    """One pass's worlds, with a row per world. A set of shapes is a row of 32-bit words, with a bit per shape."""

    geom_xpos: wp.array2d[wp.vec3]
    geom_xquat: wp.array2d[wp.quat]  # MuJoCo's order: w, x, y, z
    geom_rgba: wp.array2d[wp.vec4]
    cam_xpos: wp.array2d[wp.vec3]
    cam_xmat: wp.array2d[wp.mat33]
    shapes: wp.array2d[Shape]
    tiles: wp.array4d[wp.uint32]  # (world, camera, tile, word): the shapes that may be seen in a tile
    cells: wp.array3d[wp.uint32]  # (world, cell, word): the shapes that may be above a cell


@wp.func
def cell_of(point: wp.vec3) -> wp.vec2i:
    x, y = (point[0] - SHADOW_CORNER[0]) / SHADOW_CELL, (point[1] - SHADOW_CORNER[1]) / SHADOW_CELL
    return wp.vec2i(int(wp.clamp(x, 0.0, float(SHADOW_CELLS - 1))), int(wp.clamp(y, 0.0, float(SHADOW_CELLS - 1))))


@wp.func
def lowest_bit(word: wp.uint32) -> int:
    return int(wp.bit_count(~word & (word - wp.uint32(1))))


@wp.func
def mark(sets: wp.array2d[wp.uint32], width: int, low: wp.vec2i, high: wp.vec2i, shape: int) -> None:
    """Add a shape to the sets of a rectangle in a grid."""
    for y in range(low[1], high[1] + 1):
        for x in range(low[0], high[0] + 1):
            wp.atomic_or(sets, y * width + x, shape // 32, wp.uint32(1) << wp.uint32(shape % 32))


@wp.func
def corner_of(centre: wp.vec3, half_axes: wp.mat33, corner: int) -> wp.vec3:
    return centre + half_axes * (
        2.0 * wp.vec3(float(corner & 1), float((corner >> 1) & 1), float(corner >> 2)) - wp.vec3(1.0)
    )


@wp.kernel
def place_shapes(scenery: Scenery, frame: Frame, resolution: int) -> None:
    """Pose each shape, and mark the cells and tiles that its bounding box covers."""
    w, index = wp.tid()
    geom, shape = scenery.geoms[index], scenery.templates[index]
    q, rgba = frame.geom_xquat[w, geom], frame.geom_rgba[w, geom]
    rotation = wp.quat_to_matrix(wp.quat(q[1], q[2], q[3], q[0]))
    shape.position = frame.geom_xpos[w, geom]
    shape.to_local = wp.transpose(rotation)
    shape.colour = wp.vec3(rgba[0], rgba[1], rgba[2])

    centre = shape.position + rotation * scenery.bounds[index, 0]
    half_axes = rotation * wp.diag(scenery.bounds[index, 1])
    extent = wp.vec3()
    for axis in range(3):
        extent[axis] = wp.dot(wp.abs(half_axes[axis]), wp.vec3(1.0))
    shape.top = centre[2] + extent[2]
    frame.shapes[w, index] = shape
    mark(frame.cells[w], SHADOW_CELLS, cell_of(centre - extent), cell_of(centre + extent), index)

    for camera in range(frame.tiles.shape[1]):
        to_camera = wp.transpose(frame.cam_xmat[w, camera])
        seen_centre, seen_axes = to_camera * (centre - frame.cam_xpos[w, camera]), to_camera * half_axes
        low, high = wp.vec2(MISS), wp.vec2(-MISS)
        # The box's outline comes from its corners, and from where its edges cross the near plane.
        for edge in range(24):
            a = corner_of(seen_centre, seen_axes, edge // 3)
            b = corner_of(seen_centre, seen_axes, (edge // 3) ^ (1 << (edge % 3)))
            if -a[2] < scenery.near and -b[2] >= scenery.near:
                a = wp.lerp(a, b, (scenery.near + a[2]) / (a[2] - b[2]))
            elif -a[2] < scenery.near:
                continue
            pixel = wp.vec2(a[0], -a[1]) / (-a[2] * scenery.pixel_size[camera]) + wp.vec2(float(resolution) / 2.0)
            low, high = wp.min(low, pixel), wp.max(high, pixel)
        low, high = wp.max(low, wp.vec2(0.0)), wp.min(high, wp.vec2(float(resolution - 1)))
        if low[0] < high[0] + 1.0 and low[1] < high[1] + 1.0:
            first, last = wp.vec2i(int(low[0]), int(low[1])) / TILE, wp.vec2i(int(high[0]), int(high[1])) / TILE
            mark(frame.tiles[w, camera], (resolution + TILE - 1) // TILE, first, last, index)


@wp.func
def is_shaded(frame: Frame, w: int, point: wp.vec3) -> bool:
    """Return whether any shape is straight above a point."""
    cell = cell_of(point)
    for word in range(frame.cells.shape[2]):
        remaining = frame.cells[w, cell[1] * SHADOW_CELLS + cell[0], word]
        while remaining != wp.uint32(0):
            index = 32 * word + lowest_bit(remaining)
            if frame.shapes[w, index].top > point[2] and enter_shape(frame.shapes[w, index], point, UP).distance < MISS:
                return True
            remaining &= remaining - wp.uint32(1)
    return False


@wp.func
def light_on(scenery: Scenery, frame: Frame, w: int, point: wp.vec3, normal: wp.vec3, backwards: wp.vec3) -> wp.vec3:
    """Return the light that falls on a matt surface. `backwards` is opposite to the way that the camera looks."""
    to_lamp = wp.normalize(scenery.lamp_position - point)
    light = scenery.ambient + scenery.headlight * wp.max(wp.dot(normal, backwards), 0.0)
    light += scenery.lamp * (wp.max(wp.dot(normal, to_lamp), 0.0) * wp.max(to_lamp[2], 0.0))
    if normal[2] > 0.0 and not is_shaded(frame, w, point + SHADOW_OFFSET * normal):
        light += scenery.sun * normal[2]
    return light


@wp.func
def texel(texture: wp.array2d[wp.vec4ub], u: float, v: float) -> wp.vec3:
    """Return a texture's colour, interpolated between its four nearest texels. Warp's own lookup is slow on a CPU."""
    height, width = texture.shape[0], texture.shape[1]
    x = wp.clamp(u * float(width) - 0.5, 0.0, float(width) - 1.001)
    y = wp.clamp(v * float(height) - 0.5, 0.0, float(height) - 1.001)
    left, top = int(x), int(y)
    upper = wp.lerp(wp.vec4(texture[top, left]), wp.vec4(texture[top, left + 1]), x - float(left))
    lower = wp.lerp(wp.vec4(texture[top + 1, left]), wp.vec4(texture[top + 1, left + 1]), x - float(left))
    rgba = wp.lerp(upper, lower, y - float(top)) / 255.0
    return wp.vec3(rgba[0], rgba[1], rgba[2])


@wp.func
def sky_colour(scenery: Scenery, direction: wp.vec3) -> wp.vec3:
    """Look a direction up in the sky's cube, whose faces lie as OpenGL has them, with its y pointing up."""
    d = wp.vec3(direction[0], direction[2], -direction[1])
    axis = int(wp.argmax(wp.abs(d)))
    sign = wp.sign(d[axis])
    across = wp.where(axis == 0, -sign * d[2], wp.where(axis == 1, d[0], sign * d[0]))
    down = wp.where(axis == 1, sign * d[2], -d[1])
    u, v = (across / wp.abs(d[axis]) + 1.0) / 2.0, (down / wp.abs(d[axis]) + 1.0) / 2.0
    face = float(2 * axis) + wp.where(sign < 0.0, 1.0, 0.0)
    return texel(scenery.sky, u, (face + wp.clamp(v, scenery.sky_margin, 1.0 - scenery.sky_margin)) / 6.0)


@wp.kernel
def trace_pixels(scenery: Scenery, frame: Frame, images: wp.array4d[wp.vec3ub]) -> None:
    w, camera, y, x = wp.tid()
    resolution, axes = images.shape[2], frame.cam_xmat[w, camera]
    middle, pixel_size = float(resolution - 1) / 2.0, scenery.pixel_size[camera]
    direction = axes * wp.vec3((float(x) - middle) * pixel_size, (middle - float(y)) * pixel_size, -1.0)
    origin = frame.cam_xpos[w, camera] + scenery.near * direction  # distances along the ray are then depths

    nearest, seen = Hit(MISS, UP), int(-1)
    if direction[2] < 0.0 and origin[2] >= 0.0:
        on_table = origin - origin[2] / direction[2] * direction
        if wp.abs(on_table[0]) <= scenery.table_size[0] and wp.abs(on_table[1]) <= scenery.table_size[1]:
            nearest.distance = -origin[2] / direction[2]
    tile = (y // TILE) * ((resolution + TILE - 1) // TILE) + x // TILE
    for word in range(frame.tiles.shape[3]):
        remaining = frame.tiles[w, camera, tile, word]
        while remaining != wp.uint32(0):
            index = 32 * word + lowest_bit(remaining)
            hit = enter_shape(frame.shapes[w, index], origin, direction)
            if hit.distance < MISS and hit.distance <= nearest.distance + COPLANAR * wp.max(nearest.distance, 1.0):
                nearest, seen = hit, index
            remaining &= remaining - wp.uint32(1)

    if nearest.distance > scenery.far - scenery.near:
        colour = sky_colour(scenery, direction)
    else:
        point, normal = origin + nearest.distance * direction, UP
        if seen < 0:
            u, v = point[0] / scenery.table_size[0], -point[1] / scenery.table_size[1]
            colour = wp.cw_mul(scenery.table_colour, texel(scenery.table, (u + 1.0) / 2.0, (v + 1.0) / 2.0))
        else:
            colour = frame.shapes[w, seen].colour
            normal = wp.normalize(nearest.normal * frame.shapes[w, seen].to_local)
        colour = wp.cw_mul(colour, light_on(scenery, frame, w, point, normal, axes * UP))
    level = wp.min(colour, wp.vec3(1.0)) * 255.0
    images[w, camera, y, x] = wp.vec3ub(wp.uint8(level[0]), wp.uint8(level[1]), wp.uint8(level[2]))


class Tracer:
    """Draws a stage from `build_stage`. Build it, and call it, with its device current.

    `poses` holds the arrays that `Frame` begins with, each with a row per world. The tracer reads them as they change.
    """

    def __init__(self, stage: mujoco.MjModel, poses: dict[str, wp.array], resolution: int) -> None:
        self.resolution, self.worlds = resolution, len(poses["geom_xpos"])
        self._meshes: dict[int, wp.Mesh] = {}  # kept, because kernels know them only by their ids
        self.scenery = self._scenery_of(stage)
        self.frame = frame = Frame()
        for name, array in poses.items():
            setattr(frame, name, array)
        count = len(self.scenery.geoms)
        words = -(-count // 32)
        frame.shapes = wp.empty((self.worlds, count), dtype=Shape)
        frame.tiles = wp.empty((self.worlds, stage.ncam, (-(-resolution // TILE)) ** 2, words), dtype=wp.uint32)
        frame.cells = wp.empty((self.worlds, SHADOW_CELLS**2, words), dtype=wp.uint32)

    def place(self) -> None:
        """Take up the present poses."""
        self.frame.tiles.zero_()
        self.frame.cells.zero_()
        wp.launch(place_shapes, self.frame.shapes.shape, [self.scenery, self.frame, self.resolution])

    def trace(self, images: wp.array) -> None:
        """Draw the first N worlds, as they were last placed, into (N, cameras, H, W) `vec3ub`."""
        wp.launch(trace_pixels, images.shape, [self.scenery, self.frame, images])

    def _scenery_of(self, stage: mujoco.MjModel) -> Scenery:
        table, *geoms = np.flatnonzero((stage.geom_group < VISIBLE_GROUPS) & (stage.geom_rgba[:, 3] > 0)).tolist()
        scenery = Scenery()
        scenery.geoms = wp.array(geoms, dtype=int)
        scenery.templates = wp.array([self._template(stage, geom) for geom in geoms], dtype=Shape)
        scenery.bounds = wp.array(stage.geom_aabb[geoms].reshape(-1, 2, 3), dtype=wp.vec3)
        scenery.pixel_size = wp.array(2 * np.tan(np.radians(stage.cam_fovy) / 2) / self.resolution, dtype=float)
        scenery.near, scenery.far = (stage.stat.extent * plane for plane in (stage.vis.map.znear, stage.vis.map.zfar))
        scenery.table_size = wp.vec2(stage.geom_size[table, :2])
        scenery.table_colour = wp.vec3(stage.material("table").rgba[:3])
        scenery.table, scenery.sky = (_texture(stage.texture(name).data) for name in ("tiles", "sky"))
        scenery.sky_margin = 0.5 / stage.texture("sky").width[0]
        scenery.ambient, scenery.headlight = wp.vec3(stage.vis.headlight.ambient), wp.vec3(stage.vis.headlight.diffuse)
        scenery.sun, scenery.lamp = (wp.vec3(stage.light(name).diffuse) for name in ("sun", "lamp"))
        scenery.lamp_position = wp.vec3(stage.light("lamp").pos)
        return scenery

    def _template(self, stage: mujoco.MjModel, geom: int) -> Shape:
        shape = Shape()
        shape.kind, shape.size = int(stage.geom_type[geom]), wp.vec3(stage.geom_size[geom])
        if shape.kind in (Geom.mjGEOM_PLANE, Geom.mjGEOM_HFIELD, Geom.mjGEOM_SDF) or stage.geom_matid[geom] >= 0:
            body = stage.body(stage.geom_bodyid[geom]).name
            raise UsageError(f"cannot draw a shape of {body}: use primitives and meshes, each with an rgba colour")
        if shape.kind == MESH:
            index = int(stage.geom_dataid[geom])
            if index not in self._meshes:
                self._meshes[index] = _mesh(stage, index)
            shape.mesh = self._meshes[index].id
        return shape


def _texture(rgb: np.ndarray) -> wp.array:
    return wp.array(np.pad(rgb, [(0, 0), (0, 0), (0, 1)]), dtype=wp.vec4ub)


def _mesh(stage: mujoco.MjModel, index: int) -> wp.Mesh:
    """Return a mesh in which each face has corners of its own, so that each corner can have its own normal."""
    faces = slice(stage.mesh_faceadr[index], stage.mesh_faceadr[index] + stage.mesh_facenum[index])
    points = stage.mesh_vert[stage.mesh_vertadr[index] + stage.mesh_face[faces].ravel()]
    normals = stage.mesh_normal[stage.mesh_normaladr[index] + stage.mesh_facenormal[faces].ravel()]
    indices = wp.array(np.arange(len(points)), dtype=int)
    return wp.Mesh(wp.array(points, dtype=wp.vec3), indices, velocities=wp.array(normals, dtype=wp.vec3))
