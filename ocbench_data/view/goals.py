"""Showing a task's goal in videos, as the benchmark does. Observations never show it.

A translucent copy of each object stands where the object belongs, and the object turns pale while it is there.
"""

from collections.abc import Sequence

import mujoco
import numpy as np
import warp as wp

from ocbench_data.view.appearance import Goal
from ocbench_data.view.scenery import PosedWorlds, Scenery, shape_of
from ocbench_data.view.shapes import MISS, Shape, intersect_shape
from ocbench_data.view.tracer import Tracer, nearest_hit, pixel_ray, to_bytes

wp.set_module_options({"enable_backward": False})

OPACITY = 0.36
"""How much of what lies behind it a marker hides. That is two faces, each with the benchmark's alpha of 0.2."""
PALENESS = 0.55
"""How far the colour of an object at its goal moves towards white."""
DIMMEST_FACE = 0.6
"""The brightness of a marker's face that is seen edge-on, against 1 for one that faces the camera."""


@wp.struct
class Marker:
    """One visible shape of an object that has a goal."""

    shape: Shape  # its copy, standing at the goal
    index: int  # the original's index among the tracer's shapes
    body: int  # the object's body in the model
    goal: wp.vec3  # where that body belongs [m]
    tolerance: float  # how near counts as there [m]


@wp.kernel
def pale_objects_at_goals(markers: wp.array[Marker], body_positions: wp.array2d[wp.vec3], posed: PosedWorlds) -> None:
    """Lighten the shapes of the objects that are at their goals. `body_positions` is (worlds, bodies)."""
    world, i = wp.tid()
    marker = markers[i]
    if wp.length(body_positions[world, marker.body] - marker.goal) <= marker.tolerance:
        shape = posed.shapes[world, marker.index]
        shape.colour = wp.lerp(shape.colour, wp.vec3(1.0), PALENESS)
        posed.shapes[world, marker.index] = shape


@wp.kernel
def overlay_markers(
    scenery: Scenery, posed: PosedWorlds, markers: wp.array[Marker], images: wp.array4d[wp.vec3ub]
) -> None:
    """Blend into each pixel of finished (worlds, cameras, H, W) images the nearest marker that nothing hides."""
    world, camera, y, x = wp.tid()
    ray = pixel_ray(scenery, posed, world, camera, y, x, images.shape[2])
    distance, colour = float(MISS), wp.vec3()
    for i in range(markers.shape[0]):
        shape = markers[i].shape
        hit = intersect_shape(shape, ray.origin, ray.direction)
        if hit.distance < distance:
            facing = -wp.dot(wp.normalize(hit.normal * shape.to_local), wp.normalize(ray.direction))
            distance = hit.distance
            colour = shape.colour * wp.lerp(DIMMEST_FACE, 1.0, facing)
    if distance < MISS:
        opaque, _seen = nearest_hit(scenery, posed, world, camera, ray)
        if distance < opaque.distance:
            behind = wp.vec3(images[world, camera, y, x]) / 255.0
            images[world, camera, y, x] = to_bytes(wp.lerp(behind, colour, OPACITY))


class GoalMarkers:
    """Adds goals to what a tracer draws. Build it, and call it, while the tracer's device is Warp's current one.

    Args:
        goals: The objects that have a goal. There must be at least one.
        model: The model that the tracer draws.
        tracer: The tracer.
        body_positions: MuJoCo Warp's (worlds, bodies) `xpos` for that model.
    """

    def __init__(self, goals: Sequence[Goal], model: mujoco.MjModel, tracer: Tracer, body_positions: wp.array) -> None:
        self._tracer, self._body_positions = tracer, body_positions
        markers = []
        for goal in goals:
            body = model.body(goal.body).id
            for index, geom in enumerate(tracer.scenery.geoms.numpy().tolist()):
                if model.geom_bodyid[geom] == body:
                    marker = Marker()
                    marker.shape, marker.index, marker.body = _copy_at(goal, model, geom, tracer), index, body
                    marker.goal, marker.tolerance = wp.vec3(*goal.position), goal.tolerance
                    markers.append(marker)
        self._markers = wp.array(markers, dtype=Marker)

    def recolour(self) -> None:
        """Turn pale the objects that are at their goals. Call it after `Tracer.place`."""
        threads = (len(self._body_positions), len(self._markers))
        wp.launch(pale_objects_at_goals, threads, [self._markers, self._body_positions, self._tracer.posed])

    def overlay(self, images: wp.array) -> None:
        """Draw the markers over images that `Tracer.trace` has just filled."""
        wp.launch(overlay_markers, images.shape, [self._tracer.scenery, self._tracer.posed, self._markers, images])


def _copy_at(goal: Goal, model: mujoco.MjModel, geom: int, tracer: Tracer) -> Shape:
    """Return a geom as it would stand if its body were at the goal, upright and unturned."""
    shape, rotation = shape_of(model, geom, tracer.meshes), np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
    shape.position = wp.vec3(model.geom_pos[geom] + goal.position)
    shape.to_local = wp.mat33(rotation.reshape(3, 3).T)
    shape.colour = wp.vec3(model.geom_rgba[geom, :3])
    return shape
