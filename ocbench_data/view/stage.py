"""The scene that the cameras see: the task's own, dressed, lit and under a night sky."""

import mujoco
import numpy as np

from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import build_scene
from ocbench_data.view.objects import View, looks_of
from ocbench_data.view.paint import grey
from ocbench_data.view.robot import dress_robot

Texture, Builtin, Mark = mujoco.mjtTexture, mujoco.mjtBuiltin, mujoco.mjtMark
DRAWN_FIELDS = ("qpos", "button_states", "dynamics_info")
"""An image depends on nothing else."""


def build_stage(task: Task) -> mujoco.MjModel:
    spec, looks = build_scene(task), looks_of(task)
    dress_robot(spec)
    looks.dress(spec, task)
    _add_surroundings(spec)
    _add_fixed_camera(spec, "front", looks.front)
    _add_fixed_camera(spec, "side", looks.side)
    spec.body("palm").add_camera(name="wrist", pos=(-0.10, 0, -0.2558), xyaxes=(0, -1, 0, -1, 0, 0), fovy=75)
    # Nothing nearer than 7 cm is drawn, as in the benchmark: the wrist camera passes through the arm.
    spec.stat.extent, spec.visual.map.znear, spec.visual.map.zfar = 1, 0.07, 7
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return spec.compile()


def _add_fixed_camera(spec: mujoco.MjSpec, name: str, view: View) -> None:
    heading, pitch = np.radians([view.heading, view.pitch])
    forward = np.array([np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), np.sin(pitch)])
    right = np.array([np.sin(heading), -np.cos(heading), 0])
    spec.worldbody.add_camera(name=name, pos=view.position, xyaxes=[*right, *np.cross(right, forward)], fovy=45)


def _add_surroundings(spec: mujoco.MjSpec) -> None:
    sky = {
        "rgb1": (0.15, 0.18, 0.25),
        "rgb2": grey(0),
        "mark": Mark.mjMARK_RANDOM,
        "markrgb": grey(0.8),
        "random": 0.002,
    }
    spec.add_texture(
        name="sky", type=Texture.mjTEXTURE_SKYBOX, builtin=Builtin.mjBUILTIN_GRADIENT, width=512, height=512, **sky
    )
    tiles = {
        "rgb1": (0.83, 0.835, 0.85),
        "rgb2": (0.765, 0.78, 0.80),
        "mark": Mark.mjMARK_CROSS,
        "markrgb": (0.66, 0.71, 0.8),
    }
    spec.add_texture(
        name="tiles", type=Texture.mjTEXTURE_2D, builtin=Builtin.mjBUILTIN_CHECKER, width=1024, height=1024, **tiles
    )
    spec.add_material(name="table", rgba=[*grey(0.85), 1]).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    table = spec.worldbody.geoms[0]
    table.group, table.material = 0, "table"

    spec.visual.headlight.diffuse, spec.visual.headlight.ambient = grey(0.34), grey(0.28)
    down = {"dir": (0, 0, -1), "specular": grey(0)}
    spec.worldbody.add_light(name="sun", type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, diffuse=grey(0.7), **down)
    spec.worldbody.add_light(
        name="lamp", pos=(0.25, 0, 0.5), diffuse=grey(0.3), cutoff=90, exponent=1, castshadow=False, **down
    )
