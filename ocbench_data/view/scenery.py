"""The ray tracer's inputs: what all worlds have in common, read from a MuJoCo model, and each world's own poses."""

from collections.abc import Sequence

import mujoco
import numpy as np
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.sim.scene import COLLISION_GROUP, Geom
from ocbench_data.view.shapes import MESH, Shape

UNDRAWABLE = (Geom.mjGEOM_PLANE, Geom.mjGEOM_HFIELD, Geom.mjGEOM_SDF)


@wp.struct
class Scenery:
    """What is the same in every world. Colours and lights are red, green and blue, with 1 as full brightness."""

    geoms: wp.array[int]  # (shapes,): each visible shape's index in the model; the table is not among them
    templates: wp.array[Shape]  # (shapes,): its kind, size and mesh
    bounds: wp.array2d[wp.vec3]  # (shapes, 2): the centre and half extents of its bounding box, in its own frame [m]
    segmentation_ids: wp.array[int]  # (shapes,): the id of the object that it is part of
    exposure: wp.array[float]  # (cameras,): multiplies the light on every surface; 1 in observations
    pixel_size: wp.array[float]  # (cameras,): the width of a pixel at a depth of 1, which is 1 / focal length
    near: float  # the least depth that is drawn [m]
    far: float  # the greatest [m]
    table_size: wp.vec2  # half extents [m]
    table_colour: wp.vec3  # multiplies its texture
    table: wp.array2d[wp.vec4ub]  # (height, width): its texture
    sky: wp.array2d[wp.vec4ub]  # (6 width, width): the six faces of a cube, one below the other
    sky_margin: float  # half a texel, as a fraction of a face
    ambient: wp.vec3  # the light that reaches every surface
    headlight: wp.vec3  # shines along each camera's axis
    sun: wp.vec3  # shines straight down, and alone casts shadows
    lamp: wp.vec3  # shines down from `lamp_position`, fading with the cosine of the angle
    lamp_position: wp.vec3  # [m]


@wp.struct
class PosedWorlds:
    """The worlds that are drawn in one pass. A set of shapes is a row of 32-bit words, with a bit for each shape."""

    # MuJoCo Warp's arrays, under their own names.
    geom_xpos: wp.array2d[wp.vec3]  # (worlds, geoms): positions [m]
    geom_xquat: wp.array2d[wp.quat]  # (worlds, geoms): orientations, in MuJoCo's order: w, x, y, z
    geom_rgba: wp.array2d[wp.vec4]  # (worlds, geoms): colours
    cam_xpos: wp.array2d[wp.vec3]  # (worlds, cameras): positions [m]
    cam_xmat: wp.array2d[wp.mat33]  # (worlds, cameras): the columns are the camera's right, up and backwards

    # What `ocbench_data.view.culling` derives from them.
    shapes: wp.array2d[Shape]  # (worlds, shapes)
    tiles: wp.array4d[wp.uint32]  # (worlds, cameras, tiles, words): the shapes that may be seen in a tile of an image
    cells: wp.array3d[wp.uint32]  # (worlds, cells, words): the shapes that may be above a cell of the table


def read_scenery(
    model: mujoco.MjModel, resolution: int, exposure: Sequence[float]
) -> tuple[Scenery, dict[int, wp.Mesh]]:
    """Return the scenery of a model from `build_visual_model`, on Warp's current device, and its meshes.

    The caller must keep the meshes alive, because the scenery refers to them only by their ids.

    Args:
        model: The model.
        resolution: The height and width of an image [pixels].
        exposure: For each camera, the factor by which its light is multiplied.
    """
    table, *geoms = np.flatnonzero((model.geom_group < COLLISION_GROUP) & (model.geom_rgba[:, 3] > 0)).tolist()
    used_meshes = {int(model.geom_dataid[geom]) for geom in geoms if model.geom_type[geom] == MESH}
    meshes = {index: _mesh(model, index) for index in used_meshes}
    scenery = Scenery()
    scenery.geoms = wp.array(geoms, dtype=int)
    scenery.templates = wp.array([shape_of(model, geom, meshes) for geom in geoms], dtype=Shape)
    scenery.bounds = wp.array(model.geom_aabb[geoms].reshape(-1, 2, 3), dtype=wp.vec3)
    scenery.segmentation_ids = wp.array(model.geom_user[geoms, 0].astype(int), dtype=int)
    scenery.exposure = wp.array(exposure, dtype=float)
    scenery.pixel_size = wp.array(2 * np.tan(np.radians(model.cam_fovy) / 2) / resolution, dtype=float)
    scenery.near, scenery.far = (model.stat.extent * plane for plane in (model.vis.map.znear, model.vis.map.zfar))
    scenery.table_size = wp.vec2(model.geom_size[table, :2])
    scenery.table_colour = wp.vec3(model.material("table").rgba[:3])
    scenery.table, scenery.sky = (_texture(model.texture(name).data) for name in ("tiles", "sky"))
    scenery.sky_margin = 0.5 / model.texture("sky").width[0]
    scenery.ambient, scenery.headlight = wp.vec3(model.vis.headlight.ambient), wp.vec3(model.vis.headlight.diffuse)
    scenery.sun, scenery.lamp = (wp.vec3(model.light(name).diffuse) for name in ("sun", "lamp"))
    scenery.lamp_position = wp.vec3(model.light("lamp").pos)
    return scenery, meshes


def shape_of(model: mujoco.MjModel, geom: int, meshes: dict[int, wp.Mesh]) -> Shape:
    """Return a geom as a shape that has no pose or colour yet. `meshes` is what `read_scenery` returns."""
    shape = Shape()
    shape.kind, shape.size = int(model.geom_type[geom]), wp.vec3(model.geom_size[geom])
    if shape.kind in UNDRAWABLE or model.geom_matid[geom] >= 0:
        body = model.body(model.geom_bodyid[geom]).name
        raise UsageError(f"cannot draw a shape of {body}: use primitives and meshes, each with an rgba colour")
    if shape.kind == MESH:
        shape.mesh = meshes[int(model.geom_dataid[geom])].id
    return shape


def _texture(rgb: np.ndarray) -> wp.array:
    """Return (height, width, 3) bytes as a Warp array, padded to four bytes a texel so that one load fetches it."""
    return wp.array(np.pad(rgb, [(0, 0), (0, 0), (0, 1)]), dtype=wp.vec4ub)


def _mesh(model: mujoco.MjModel, index: int) -> wp.Mesh:
    """Return a mesh in which each face has corners of its own, so that each corner can have its own normal."""
    faces = slice(model.mesh_faceadr[index], model.mesh_faceadr[index] + model.mesh_facenum[index])
    points = model.mesh_vert[model.mesh_vertadr[index] + model.mesh_face[faces].ravel()]
    normals = model.mesh_normal[model.mesh_normaladr[index] + model.mesh_facenormal[faces].ravel()]
    indices = wp.array(np.arange(len(points)), dtype=int)
    return wp.Mesh(wp.array(points, dtype=wp.vec3), indices, velocities=wp.array(normals, dtype=wp.vec3))
