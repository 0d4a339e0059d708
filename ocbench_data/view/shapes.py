"""Where a ray enters each kind of shape."""

import mujoco
import warp as wp

Geom = mujoco.mjtGeom
SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(Geom, f"mjGEOM_{name}")) for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
MISS = 1e9
"""The distance of a ray that enters nothing [m]."""
SMOOTH_COSINE = 0.8
"""A mesh's vertex normal is used only if it is this near to its face's normal, so that sharp edges stay sharp."""


@wp.struct
class Shape:
    """A shape as it stands in one world."""

    kind: int
    size: wp.vec3  # MuJoCo's: half extents, or a radius and a half length [m]
    position: wp.vec3
    to_local: wp.mat33  # turns a direction from the world's frame into the shape's
    top: float  # the height of its bounding box's highest corner [m]
    colour: wp.vec3
    mesh: wp.uint64  # for a mesh: its id. The mesh's `velocities` hold its vertex normals


@wp.struct
class Hit:
    distance: float  # in lengths of the ray's direction
    normal: wp.vec3  # in the shape's frame, of any length


@wp.func
def enter_unit_ball(origin: wp.vec3, direction: wp.vec3) -> float:
    """Return how far along a ray the unit ball begins, or MISS. With both z at 0, the ball is an endless tube."""
    squared = wp.dot(direction, direction)
    if squared < 1e-12:
        return MISS
    nearest = -wp.dot(origin, direction) / squared
    spare = 1.0 - wp.length_sq(origin + nearest * direction)
    if spare < 0.0:
        return MISS
    distance = nearest - wp.sqrt(spare / squared)
    return wp.where(distance < 0.0, MISS, distance)


@wp.func
def enter_ellipsoid(radii: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> Hit:
    distance = enter_unit_ball(wp.cw_div(origin, radii), wp.cw_div(direction, radii))
    return Hit(distance, wp.cw_div(origin + distance * direction, wp.cw_mul(radii, radii)))


@wp.func
def enter_tube(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray enters the curved side of a cylinder or a capsule."""
    flatten = wp.vec3(1.0 / radius, 1.0 / radius, 0.0)
    distance = enter_unit_ball(wp.cw_mul(origin, flatten), wp.cw_mul(direction, flatten))
    point = origin + distance * direction
    return Hit(wp.where(wp.abs(point[2]) <= half_length, distance, MISS), wp.vec3(point[0], point[1], 0.0))


@wp.func
def enter_cylinder(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    if wp.abs(origin[2]) >= half_length and origin[2] * direction[2] < 0.0:  # it faces one of the ends
        distance = (wp.abs(origin[2]) - half_length) / wp.abs(direction[2])
        point = origin + distance * direction
        if point[0] * point[0] + point[1] * point[1] <= radius * radius:
            return Hit(distance, wp.vec3(0.0, 0.0, origin[2]))
    return enter_tube(radius, half_length, origin, direction)


@wp.func
def enter_capsule(radius: float, half_length: float, origin: wp.vec3, direction: wp.vec3) -> Hit:
    hit = enter_tube(radius, half_length, origin, direction)
    for end in range(2):
        outwards = float(2 * end - 1)
        cap = enter_ellipsoid(wp.vec3(radius), origin - wp.vec3(0.0, 0.0, outwards * half_length), direction)
        if cap.distance < hit.distance and cap.normal[2] * outwards >= 0.0:
            hit = cap
    return hit


@wp.func
def enter_box(size: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """The slab method: a ray is inside from its last entry between two opposite faces to its first exit."""
    entry, leaving, normal = -MISS, MISS, wp.vec3()
    for axis in range(3):
        sign = wp.where(direction[axis] < 0.0, -1.0, 1.0)
        slowness = 1.0 / wp.max(wp.abs(direction[axis]), 1e-12)
        near = (-sign * origin[axis] - size[axis]) * slowness
        leaving = wp.min(leaving, (-sign * origin[axis] + size[axis]) * slowness)
        if near > entry:
            entry, normal = near, wp.vec3()
            normal[axis] = -sign
    return Hit(wp.where(entry >= 0.0 and entry <= leaving, entry, MISS), normal)


@wp.func
def enter_mesh(mesh: wp.uint64, origin: wp.vec3, direction: wp.vec3) -> Hit:
    query = wp.mesh_query_ray(mesh, origin, direction, MISS)
    if not query.result or wp.dot(query.normal, direction) > 0.0:
        return Hit(MISS, wp.vec3())
    weights, normal = wp.vec3(query.u, query.v, 1.0 - query.u - query.v), wp.vec3()
    for corner in range(3):
        smooth = wp.mesh_get_velocity(mesh, 3 * query.face + corner)
        normal += weights[corner] * wp.where(wp.dot(smooth, query.normal) < SMOOTH_COSINE, query.normal, smooth)
    return Hit(query.t, normal)


@wp.func
def enter_shape(shape: Shape, origin: wp.vec3, direction: wp.vec3) -> Hit:
    """Return where a ray, given in the world's frame, enters a shape. A ray that starts inside it misses it."""
    start, heading = shape.to_local * (origin - shape.position), shape.to_local * direction
    if shape.kind == BOX:
        return enter_box(shape.size, start, heading)
    if shape.kind == CYLINDER:
        return enter_cylinder(shape.size[0], shape.size[1], start, heading)
    if shape.kind == CAPSULE:
        return enter_capsule(shape.size[0], shape.size[1], start, heading)
    if shape.kind == MESH:
        return enter_mesh(shape.mesh, start, heading)
    return enter_ellipsoid(wp.where(shape.kind == SPHERE, wp.vec3(shape.size[0]), shape.size), start, heading)
