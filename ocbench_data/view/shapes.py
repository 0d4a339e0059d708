"""Ray intersection with each kind of shape, for the ray tracer's kernels.

A ray is an origin and a direction, which need not be of unit length. Distances along it are in lengths of that
direction. Except in `intersect_shape`, the ray is given in the shape's own frame, whose z is the axis of a cylinder or
a capsule. Only the point where a ray enters a shape counts, so a ray that starts inside a shape misses it.
"""

import mujoco
import warp as wp

SPHERE, CAPSULE, CYLINDER, BOX, MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("SPHERE", "CAPSULE", "CYLINDER", "BOX", "MESH")
)
MISS = 1e9
"""The distance of a ray that hits nothing."""
TINY = 1e-12
"""This stands in for zero in a division, where a ray is parallel to a face or an axis."""
SMOOTH_COSINE = 0.8
"""A mesh's vertex normal is used only if it is this near to its face's normal, so that sharp edges stay sharp."""


@wp.struct
class Shape:
    """A visible shape as it stands in one world."""

    kind: int  # a value of `mujoco.mjtGeom`
    size: wp.vec3  # MuJoCo's sizes: half extents, radii, or a radius and a half length [m]
    position: wp.vec3  # of its origin, in the world frame [m]
    to_local: wp.mat33  # turns a direction from the world's frame into the shape's
    top: float  # the height of its bounding box's highest corner [m]
    colour: wp.vec3  # red, green and blue, from 0 to 1
    mesh: wp.uint64  # for a mesh, the id of a `wp.Mesh` whose `velocities` hold its vertex normals


@wp.struct
class Hit:
    """Where a ray enters a shape."""

    distance: float  # along the ray, or MISS
    normal: wp.vec3  # of the surface there, in the shape's frame, of any length


@wp.func
def intersect_unit_sphere(origin: wp.vec3, direction: wp.vec3) -> float:
    """Return the distance to the unit sphere, or MISS. With both z at 0, that is the distance to an endless tube."""
    length_squared = wp.dot(direction, direction)
    if length_squared < TINY:
        return MISS
    closest_approach = -wp.dot(origin, direction) / length_squared
    half_chord_squared = 1.0 - wp.length_sq(origin + closest_approach * direction)
    if half_chord_squared < 0.0:
        return MISS
    distance = closest_approach - wp.sqrt(half_chord_squared / length_squared)
    return wp.where(distance < 0.0, MISS, distance)


@wp.func
def intersect_ellipsoid(radii: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters an ellipsoid, by scaling both until the ellipsoid is the unit sphere."""
    distance = intersect_unit_sphere(wp.cw_div(origin, radii), wp.cw_div(direction, radii))
    return Hit(distance, wp.cw_div(origin + distance * direction, wp.cw_mul(radii, radii)))


@wp.func
def intersect_tube(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters the curved side of a cylinder or a capsule."""
    flatten = wp.vec3(1.0 / radius, 1.0 / radius, 0.0)
    distance = intersect_unit_sphere(wp.cw_mul(origin, flatten), wp.cw_mul(direction, flatten))
    point = origin + distance * direction
    return Hit(wp.where(wp.abs(point[2]) <= half_length, distance, MISS), wp.vec3(point[0], point[1], 0.0))


@wp.func
def intersect_cylinder(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters a cylinder, through a flat end or its side."""
    if wp.abs(origin[2]) >= half_length and origin[2] * direction[2] < 0.0:  # the ray faces one of the ends
        distance = (wp.abs(origin[2]) - half_length) / wp.abs(direction[2])
        point = origin + distance * direction
        if point[0] * point[0] + point[1] * point[1] <= radius * radius:
            return Hit(distance, wp.vec3(0.0, 0.0, origin[2]))
    return intersect_tube(radius, half_length, origin, direction)


@wp.func
def intersect_capsule(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters a capsule, through its side or the outer half of the sphere at either end."""
    hit = intersect_tube(radius, half_length, origin, direction)
    for end in range(2):
        outwards = float(2 * end - 1)
        cap = intersect_ellipsoid(wp.vec3(radius), origin - wp.vec3(0.0, 0.0, outwards * half_length), direction)
        if cap.distance < hit.distance and cap.normal[2] * outwards >= 0.0:
            hit = cap
    return hit


@wp.func
def intersect_box(half_extents: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters a box, by the slab method.

    The ray is inside the box from its last entry between a pair of opposite faces to its first exit from such a pair.
    """
    last_entry, first_exit, normal = -MISS, MISS, wp.vec3()
    for axis in range(3):
        sign = wp.where(direction[axis] < 0.0, -1.0, 1.0)
        inverse_speed = 1.0 / wp.max(wp.abs(direction[axis]), TINY)
        entry = (-sign * origin[axis] - half_extents[axis]) * inverse_speed
        first_exit = wp.min(first_exit, (-sign * origin[axis] + half_extents[axis]) * inverse_speed)
        if entry > last_entry:
            last_entry, normal = entry, wp.vec3()
            normal[axis] = -sign
    return Hit(wp.where(last_entry >= 0.0 and last_entry <= first_exit, last_entry, MISS), normal)


@wp.func
def intersect_mesh(mesh: wp.uint64, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters a mesh. The normal is interpolated between the corners of the triangle."""
    query = wp.mesh_query_ray(mesh, origin, direction, MISS)
    if not query.result or wp.dot(query.normal, direction) > 0.0:
        return Hit(MISS, wp.vec3())
    weights, normal = wp.vec3(query.u, query.v, 1.0 - query.u - query.v), wp.vec3()
    for corner in range(3):
        smooth = wp.mesh_get_velocity(mesh, 3 * query.face + corner)
        normal += weights[corner] * wp.where(wp.dot(smooth, query.normal) < SMOOTH_COSINE, query.normal, smooth)
    return Hit(query.t, normal)


@wp.func
def intersect_shape(shape: Shape, world_origin: wp.vec3, world_direction: wp.vec3) -> Hit:
    """Return where a ray, given in the world's frame, enters a shape of any kind."""
    origin, direction = shape.to_local * (world_origin - shape.position), shape.to_local * world_direction
    if shape.kind == BOX:
        return intersect_box(shape.size, origin, direction)
    if shape.kind == CYLINDER:
        return intersect_cylinder(shape.size[0], shape.size[1], origin, direction)
    if shape.kind == CAPSULE:
        return intersect_capsule(shape.size[0], shape.size[1], origin, direction)
    if shape.kind == MESH:
        return intersect_mesh(shape.mesh, origin, direction)
    return intersect_ellipsoid(wp.where(shape.kind == SPHERE, wp.vec3(shape.size[0]), shape.size), origin, direction)
