"""What the UR5e arm and the Robotiq 2F-85 gripper look like. They are drawn from primitive shapes, in metres."""

import mujoco
import numpy as np

from ocbench_data.arm import ARM
from ocbench_data.sim.gripper import FINGER, PAD_BOXES, SIDES
from ocbench_data.sim.scene import Geom
from ocbench_data.view.paint import NEAR_BLACK, PALE_BLUE, draw_box, draw_cylinder, draw_shape, grey, show_shapes

METAL, JOINT, SEAM = grey(0.82), grey(0.278), grey(0.033)
DRIVER_COLOUR, PAD_COLOUR = grey(0.463), grey(0.5)
BASE = "base"
"""The name of the body that carries the arm's fixed foot. Only the cameras' scene has it."""

# The motors' housings: cylinders with a blue dome on one end. Points are in the world frame at the home pose.
_HOUSINGS = [  # link, plain end, domed end, radius
    ("shoulder_pan", (0, 0, 0.10), (0, 0, 0.215), 0.06),
    ("shoulder_lift", (0, 0.07, 0.163), (0, 0.19, 0.163), 0.06),
    ("shoulder_lift", (0, 0.07, 0.588), (0, 0.19, 0.588), 0.06),
    ("elbow", (0.392, 0.06, 0.588), (0.392, -0.035, 0.588), 0.04),
    ("wrist_1", (0.446, 0.134, 0.588), (0.352, 0.134, 0.588), 0.04),
    ("wrist_2", (0.492, 0.134, 0.535), (0.492, 0.134, 0.628), 0.04),
]
_DOME_RADII = np.array([0.96, 0.96, 0.38])  # as fractions of the housing's radius
# The rest of the arm: plain cylinders, in the same frame.
_CYLINDERS = [  # link, one end, the other end, radius, colour
    (BASE, (0, 0, 0), (0, 0, 0.02), 0.075, JOINT),
    (BASE, (0, 0, 0.02), (0, 0, 0.10), 0.062, JOINT),
    ("shoulder_pan", (0, 0, 0.163), (0, 0.07, 0.163), 0.058, JOINT),
    ("shoulder_lift", (0, 0.138, 0.163), (0, 0.138, 0.235), 0.056, JOINT),
    ("shoulder_lift", (0, 0.138, 0.235), (0, 0.138, 0.516), 0.046, METAL),
    ("shoulder_lift", (0, 0.138, 0.516), (0, 0.138, 0.588), 0.056, JOINT),
    ("elbow", (0, -0.03, 0.588), (0, 0.07, 0.588), 0.056, JOINT),
    ("elbow", (0, 0.007, 0.588), (0.075, 0.007, 0.588), 0.044, JOINT),
    ("elbow", (0.075, 0.007, 0.588), (0.335, 0.007, 0.588), 0.037, METAL),
    ("elbow", (0.335, 0.007, 0.588), (0.392, 0.007, 0.588), 0.039, JOINT),
    ("wrist_1", (0.392, 0.06, 0.588), (0.392, 0.134, 0.588), 0.038, JOINT),
    ("wrist_2", (0.446, 0.134, 0.588), (0.492, 0.134, 0.588), 0.038, JOINT),
    ("wrist_3", (0.492, 0.134, 0.515), (0.492, 0.134, 0.535), 0.039, SEAM),
    ("wrist_3", (0.492, 0.134, 0.488), (0.492, 0.134, 0.515), 0.038, METAL),
]


def draw_robot(spec: mujoco.MjSpec) -> None:
    """Add the visible shapes of the arm and the gripper to a scene that has the robot."""
    _draw_arm(spec)
    _draw_gripper(spec)


def _draw_arm(spec: mujoco.MjSpec) -> None:
    spec.worldbody.add_body(name=BASE)
    origins = {BASE: np.zeros(3)} | {link.name: np.array(link.anchor) for link in ARM}
    for link, start, end, radius, colour in _CYLINDERS:
        draw_cylinder(spec.body(link), start - origins[link], end - origins[link], radius, colour)
    for link, start, end, radius in _HOUSINGS:
        body, domed_end, axis = spec.body(link), end - origins[link], np.subtract(end, start)
        draw_cylinder(body, start - origins[link], domed_end, radius, JOINT)
        draw_shape(body, Geom.mjGEOM_ELLIPSOID, _DOME_RADII * radius, PALE_BLUE, pos=domed_end, zaxis=axis)


def _draw_gripper(spec: mujoco.MjSpec) -> None:
    """Draw the palm, whose frame has z pointing out through the fingers, and then each finger's links and pad."""
    palm = spec.body("palm")
    draw_cylinder(palm, (0, 0, -0.156), (0, 0, -0.115), 0.0375, NEAR_BLACK)
    draw_shape(palm, Geom.mjGEOM_ELLIPSOID, (0.0375, 0.0375, 0.04), NEAR_BLACK, pos=(0, 0, -0.115))
    draw_box(palm, (0, 0, -0.095), (0.016, 0.04, 0.025), NEAR_BLACK)
    driver, coupler = FINGER[:2]
    driver_ends = (0, 0, 0, 0, *np.subtract(coupler.hinge, driver.hinge))  # the driver has no collision shape to show
    for side in SIDES:
        draw_shape(spec.body(f"{side}_driver"), Geom.mjGEOM_CAPSULE, 0.007, DRIVER_COLOUR, fromto=driver_ends)
        for link in FINGER[1:]:
            show_shapes(spec.body(f"{side}_{link.name}").geoms, NEAR_BLACK)
        show_shapes([spec.geom(f"{side}_{box.name}") for box in PAD_BOXES], PAD_COLOUR)
