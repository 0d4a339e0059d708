"""The MuJoCo model that the cameras draw: a task's scene with visible shapes, three cameras, lights and a sky.

It has the same joints as the model that is simulated, so it takes the same `qpos`. It is only ever posed, not stepped.
"""

import mujoco
import numpy as np

from ocbench_data.arm import ARM
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import build_scene
from ocbench_data.view.appearance import CameraPose, appearance_of
from ocbench_data.view.paint import VISIBLE_GROUP, grey
from ocbench_data.view.robot import BASE, draw_robot

Texture, Builtin, Mark = mujoco.mjtTexture, mujoco.mjtBuiltin, mujoco.mjtMark

DRAWN_FIELDS = ("qpos", "button_states", "dynamics_info")
"""The stored arrays that an image depends on."""
FIXED_FIELD_OF_VIEW, WRIST_FIELD_OF_VIEW = 45, 75
"""Vertical and, since images are square, horizontal [degrees]."""
WRIST_CAMERA_POSITION, WRIST_CAMERA_AXES = (-0.10, 0, -0.2558), (0, -1, 0, -1, 0, 0)
"""In the frame of the pinch point: the position [m], then the image's right and up. It looks along the fingers."""
NEAR_PLANE, FAR_PLANE = 0.07, 7
"""The least and greatest depth that is drawn [m]. The wrist camera passes through the arm, which the first hides."""
COMMON_OBJECTS = ("sky", "table", "arm", "gripper")
"""The names of the first segmentation ids, which are the same in every task."""
SKY_ID, TABLE_ID = COMMON_OBJECTS.index("sky"), COMMON_OBJECTS.index("table")
MAX_SEGMENTATION_IDS = 256


def build_visual_model(task: Task) -> mujoco.MjModel:
    """Return the compiled model that the cameras draw. Its cameras are `front`, `side` and `wrist`, in that order.

    Each geom's first `user` value is its segmentation id.
    """
    (spec, _), appearance = _scene_with_visible_objects(task), appearance_of(task)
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


def segmentation_names(task: Task) -> list[str]:
    """Return the name of each segmentation id: `sky`, `table`, `arm`, `gripper`, then each of the task's bodies."""
    _, names = _scene_with_visible_objects(task)
    if len(names) > MAX_SEGMENTATION_IDS:
        raise UsageError(f"{task.name} has {len(names)} bodies, too many for segmentation: join some into one body")
    return names


def _scene_with_visible_objects(task: Task) -> tuple[mujoco.MjSpec, list[str]]:
    """Return a task's scene with its objects and the robot drawn, and the names of its geoms' segmentation ids.

    Ids are given before the scene is compiled, because compiling merges the bodies that cannot move.
    """
    spec = build_scene(task)
    appearance_of(task).draw_objects(spec, task)
    draw_robot(spec)
    objects = {spec.worldbody.name: "table", BASE: "arm"}
    for root, name in ((ARM[0].name, "arm"), ("palm", "gripper")):  # the second is part of the first, and overrides it
        objects |= {geom.parent.name: name for geom in spec.body(root).find_all("geom")}
    names = list(COMMON_OBJECTS)
    for geom in spec.geoms:
        name = objects.get(geom.parent.name, geom.parent.name)
        if name not in names:
            names.append(name)
        geom.userdata = [names.index(name)]
    return spec, names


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
