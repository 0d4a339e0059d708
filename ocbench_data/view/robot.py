"""What the UR5e and the 2F-85 look like."""

import mujoco
import numpy as np

from ocbench_data.arm import ARM
from ocbench_data.sim.gripper import FINGER, PAD_BOXES
from ocbench_data.sim.scene import Geom
from ocbench_data.view.paint import NEAR_BLACK, PALE_BLUE, box, draw, grey, reveal, tube

METAL, JOINT, SEAM = grey(0.82), grey(0.278), grey(0.033)

# In world coordinates at the home pose. A housing is (link, open end, capped end, radius).
_HOUSINGS = [
    ("shoulder_pan", (0, 0, 0.10), (0, 0, 0.215), 0.06),
    ("shoulder_lift", (0, 0.07, 0.163), (0, 0.19, 0.163), 0.06),
    ("shoulder_lift", (0, 0.07, 0.588), (0, 0.19, 0.588), 0.06),
    ("elbow", (0.392, 0.06, 0.588), (0.392, -0.035, 0.588), 0.04),
    ("wrist_1", (0.446, 0.134, 0.588), (0.352, 0.134, 0.588), 0.04),
    ("wrist_2", (0.492, 0.134, 0.535), (0.492, 0.134, 0.628), 0.04),
]
_TUBES = [  # link, end, end, radius, colour
    ("world", (0, 0, 0), (0, 0, 0.02), 0.075, JOINT),
    ("world", (0, 0, 0.02), (0, 0, 0.10), 0.062, JOINT),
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


def dress_robot(spec: mujoco.MjSpec) -> None:
    anchors = {"world": np.zeros(3)} | {link.name: np.array(link.anchor) for link in ARM}
    for link, start, end, radius, colour in _TUBES:
        tube(spec.body(link), start - anchors[link], end - anchors[link], radius, colour)
    for link, start, end, radius in _HOUSINGS:
        cap = end - anchors[link]
        tube(spec.body(link), start - anchors[link], cap, radius, JOINT)
        dome = (0.96 * radius, 0.96 * radius, 0.38 * radius)
        draw(spec.body(link), Geom.mjGEOM_ELLIPSOID, dome, PALE_BLUE, pos=cap, zaxis=np.subtract(end, start))

    palm = spec.body("palm")
    tube(palm, (0, 0, -0.156), (0, 0, -0.115), 0.0375, NEAR_BLACK)
    draw(palm, Geom.mjGEOM_ELLIPSOID, (0.0375, 0.0375, 0.04), NEAR_BLACK, pos=(0, 0, -0.115))
    box(palm, (0, 0, -0.095), (0.016, 0.04, 0.025), NEAR_BLACK)
    driver, coupler = FINGER[:2]
    for side in ("right", "left"):
        crank = (0, *np.subtract(coupler.hinge, driver.hinge))
        draw(spec.body(f"{side}_driver"), Geom.mjGEOM_CAPSULE, 0.007, grey(0.463), fromto=(0, 0, 0, *crank))
        for bar in FINGER[1:]:
            reveal(spec.body(f"{side}_{bar.name}").geoms, NEAR_BLACK)
        reveal([spec.geom(f"{side}_{pad.name}") for pad in PAD_BOXES], grey(0.5))
