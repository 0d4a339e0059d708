"""What bowling looks like: a blue ball, and white pins with two red stripes. Lengths are in metres."""

import mujoco
import numpy as np

from ocbench_data.families.bowling.scene import PIN_HEIGHT, PIN_HULL, revolved
from ocbench_data.sim.scene import Geom
from ocbench_data.tasks.registry import Task
from ocbench_data.view.appearance import Appearance, CameraPose
from ocbench_data.view.paint import BLUE, RED, draw_cylinder, draw_shape, grey, show_shapes

# fmt: off
PIN_NECK = [
    (0.064, 0.0206), (0.079, 0.0151), (0.089, 0.0101), (0.101, 0.0078), (0.114, 0.0085), (0.123, 0.01), (0.134, 0.0114),
]
# fmt: on
"""The (height, radius) of rings that are only drawn. A pin collides as its convex hull, which has no neck."""
PIN_SIDES = 12
STRIPE_HEIGHTS, STRIPE_WIDTH, STRIPE_RADIUS = (0.096, 0.108), 0.006, 0.009


def draw_objects(spec: mujoco.MjSpec, task: Task) -> None:
    """Show the ball, and draw the `task.size` pins."""
    show_shapes(spec.body("ball").geoms, BLUE)
    _add_pin_mesh(spec, "drawn_pin")
    for pin in range(task.size):
        body = spec.body(f"pin_{pin}")
        draw_shape(body, Geom.mjGEOM_MESH, 0, grey(1), meshname="drawn_pin")
        for z in np.array(STRIPE_HEIGHTS) - PIN_HEIGHT / 2:  # a pin's origin is halfway up
            draw_cylinder(body, (0, 0, z), (0, 0, z + STRIPE_WIDTH), STRIPE_RADIUS, RED)


def _add_pin_mesh(spec: mujoco.MjSpec, name: str) -> None:
    """Add a mesh of the pin's surface, with two triangles between each pair of neighbouring rings and sides."""
    vertices = revolved(sorted(PIN_HULL + PIN_NECK), PIN_SIDES)
    index = np.arange(vertices.size // 3).reshape(vertices.shape[:2])  # (ring, side)
    next_side = np.roll(index, -1, 1)
    corners = index[:-1], next_side[:-1], next_side[1:], index[1:]
    faces = np.stack([corners[i] for i in (0, 1, 2, 0, 2, 3)], axis=-1)
    spec.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel(), smoothnormal=True)


APPEARANCE = Appearance(
    draw_objects=draw_objects,
    front=CameraPose((2.151, 0, 0.823), 180, -20),
    side=CameraPose((1.226, -1.603, 0.823), 120, -20),
)
