"""The MuJoCo model that the cameras draw: a task's scene with visible shapes, three cameras, lights and a sky.

It has the same joints as the model that is simulated, so it takes the same `qpos`. It is only ever posed, not stepped.
"""

import mujoco
import numpy as np

from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import build_scene
from ocbench_data.view.appearance import CameraPose, appearance_of
from ocbench_data.view.paint import VISIBLE_GROUP, grey
from ocbench_data.view.robot import draw_robot

Texture, Builtin, Mark = mujoco.mjtTexture, mujoco.mjtBuiltin, mujoco.mjtMark

DRAWN_FIELDS = ("qpos", "button_states", "dynamics_info")
"""The stored arrays that an image depends on."""
FIXED_FIELD_OF_VIEW, WRIST_FIELD_OF_VIEW = 45, 75
"""Vertical and, since images are square, horizontal [degrees]."""
WRIST_CAMERA_POSITION, WRIST_CAMERA_AXES = (-0.10, 0, -0.2558), (0, -1, 0, -1, 0, 0)
"""In the frame of the pinch point: the position [m], then the image's right and up. It looks along the fingers."""
NEAR_PLANE, FAR_PLANE = 0.07, 7
"""The least and greatest depth that is drawn [m]. The wrist camera passes through the arm, which the first hides."""


def build_visual_model(task: Task) -> mujoco.MjModel:
    """Return the compiled model that the cameras draw. Its cameras are `front`, `side` and `wrist`, in that order."""
    spec, appearance = build_scene(task), appearance_of(task)
    appearance.draw_objects(spec, task)
    draw_robot(spec)
    _add_sky_and_table(spec)
    _add_lights(spec)
    _add_fixed_camera(spec, "front", appearance.front)
    _add_fixed_camera(spec, "side", appearance.side)
    palm = spec.body("palm")
    palm.add_camera(name="wrist", pos=WRIST_CAMERA_POSITION, xyaxes=WRIST_CAMERA_AXES, fovy=WRIST_FIELD_OF_VIEW)
    spec.stat.extent = 1  # MuJoCo gives the clipping planes in multiples of this
    spec.visual.map.znear, spec.visual.map.zfar = NEAR_PLANE, FAR_PLANE
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return spec.compile()


def _add_fixed_camera(spec: mujoco.MjSpec, name: str, pose: CameraPose) -> None:
    heading, pitch = np.radians([pose.heading, pose.pitch])
    forward = np.array([np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), np.sin(pitch)])
    right = np.array([np.sin(heading), -np.cos(heading), 0])
    up = np.cross(right, forward)
    spec.worldbody.add_camera(name=name, pos=pose.position, xyaxes=[*right, *up], fovy=FIXED_FIELD_OF_VIEW)


def _add_sky_and_table(spec: mujoco.MjSpec) -> None:
    """Add a night sky with stars, and give the table four grey tiles with a line between them."""
    spec.add_texture(
        name="sky",
        type=Texture.mjTEXTURE_SKYBOX,
        builtin=Builtin.mjBUILTIN_GRADIENT,
        width=512,
        height=512,
        rgb1=(0.15, 0.18, 0.25),
        rgb2=grey(0),
        mark=Mark.mjMARK_RANDOM,
        markrgb=grey(0.8),
        random=0.002,
    )
    spec.add_texture(
        name="tiles",
        type=Texture.mjTEXTURE_2D,
        builtin=Builtin.mjBUILTIN_CHECKER,
        width=1024,
        height=1024,
        rgb1=(0.83, 0.835, 0.85),
        rgb2=(0.765, 0.78, 0.80),
        mark=Mark.mjMARK_CROSS,
        markrgb=(0.66, 0.71, 0.8),
    )
    spec.add_material(name="table", rgba=[*grey(0.85), 1]).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    table = spec.worldbody.geoms[0]
    table.group, table.material = VISIBLE_GROUP, "table"


def _add_lights(spec: mujoco.MjSpec) -> None:
    """Add the benchmark's lights: a headlight on each camera, a sun straight above, and a lamp over the work area.

    Together they overexpose the table in the wrist camera, which looks straight down. They do so in the benchmark too.
    """
    spec.visual.headlight.diffuse, spec.visual.headlight.ambient = grey(0.34), grey(0.28)
    down = {"dir": (0, 0, -1), "specular": grey(0)}
    spec.worldbody.add_light(name="sun", type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, diffuse=grey(0.7), **down)
    spec.worldbody.add_light(
        name="lamp", pos=(0.25, 0, 0.5), diffuse=grey(0.3), cutoff=90, exponent=1, castshadow=False, **down
    )
