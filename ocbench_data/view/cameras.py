"""Drawing stored states through the front, side and wrist cameras."""

import functools
import re
from collections.abc import Mapping

import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.errors import require_within
from ocbench_data.sim.physics import Program, Stage, choose_backend
from ocbench_data.sim.state import State, field_types
from ocbench_data.store.manifest import CAMERAS
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import Simulation, copy_row
from ocbench_data.view.objects import looks_of
from ocbench_data.view.stage import DRAWN_FIELDS, build_stage
from ocbench_data.view.tracer import Tracer

wp.set_module_options({"enable_backward": False})

GPU_PIXELS = 512 * 224**2
"""Per camera, in one pass."""
POSE_FIELDS = ("qpos", "mocap_pos", "mocap_quat", "button_states")


@wp.struct
class Scene:
    """The arrays of MuJoCo Warp that decide what is drawn, with a row per world of one pass."""

    qpos: wp.array2d[float]
    mocap_pos: wp.array2d[wp.vec3]
    mocap_quat: wp.array2d[wp.quat]
    geom_rgba: wp.array2d[wp.vec4]


@wp.kernel
def pose_scene(
    state: State, chosen: wp.array[int], tinted: wp.array[wp.vec2i], palette: wp.array[wp.vec4], scene: Scene
) -> None:
    """Copy the chosen worlds into the scene. `tinted` pairs each shape of a button with that button."""
    row = wp.tid()
    w = chosen[wp.min(row, chosen.shape[0] - 1)]
    copy_row(scene.qpos[row], state.qpos[w])
    for mocap in range(state.mocap_pos.shape[1]):
        scene.mocap_pos[row, mocap] = state.mocap_pos[w, mocap]
        scene.mocap_quat[row, mocap] = state.mocap_quat[w, mocap]
    for i in range(tinted.shape[0]):
        colour = wp.clamp(state.button_states[w, tinted[i][1]], 0, palette.shape[0] - 1)
        scene.geom_rgba[row, tinted[i][0]] = palette[colour]


class Cameras:
    """`worlds` is how many states usually come at once. A CPU gains nothing from batches, so it draws them singly."""

    def __init__(self, task: Task, worlds: int = 1, resolution: int = 224, device: str | None = None) -> None:
        require_within("resolution", resolution, 16, 1024)
        _, device = choose_backend("warp", device)
        self.worlds = 1 if device == "cpu" else max(1, min(worlds, GPU_PIXELS // max(resolution, 224) ** 2))
        self.task, self.resolution, self.device = task, resolution, device
        stage = build_stage(task)
        tinted = [
            (geom, int(match[1]))
            for geom in range(stage.ngeom)
            if (match := re.match(r"button_(\d+)/", stage.geom(geom).name))
        ]
        with wp.ScopedDevice(device):
            self.tinted = wp.array(tinted, dtype=wp.vec2i)
            self.palette = wp.array([(*colour, 1) for colour in looks_of(task).state_colours], dtype=wp.vec4)
            self.model = mjw.put_model(stage, batch_sizes={"geom_rgba": self.worlds})
            self.data = mjw.make_data(stage, nworld=self.worlds, nconmax=1, njmax=1)
            poses = {name: getattr(self.data, name) for name in ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat")}
            self.tracer = Tracer(stage, poses | {"geom_rgba": self.model.geom_rgba}, resolution)
        self.scene = Scene()
        for name in field_types(Scene):
            setattr(self.scene, name, getattr(self.model if name == "geom_rgba" else self.data, name))
        self.place = Program([Stage(self._place)], device)

    def draw(self, states: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the (N, 3, H, W, 3) bytes of N stored states, on the host, in the order front, side, wrist."""
        count, rules = len(states["qpos"]), self._rules
        shape = (count, len(CAMERAS), self.resolution, self.resolution)
        images = wp.empty(shape, dtype=wp.vec3ub, device=self.device)
        for first in range(0, count, self.worlds):
            rows = np.minimum(np.arange(first, first + self.worlds), count - 1)
            stored = {name: np.asarray(states[name])[rows] for name in DRAWN_FIELDS if name in states}
            rules.set_state(stored | {"qvel": np.zeros(rules.state.qvel.shape)})
            posed = State()
            for name in POSE_FIELDS:
                setattr(posed, name, getattr(rules.state, name).to(self.device))
            some = images[first : min(first + self.worlds, count)]
            self.draw_worlds(posed, np.arange(len(some)), some)
        return images.numpy()

    def draw_worlds(self, state: State, worlds: np.ndarray, images: wp.array) -> None:
        """Draw N worlds of a simulation on the cameras' device into (N, 3, H, W) `vec3ub`, without leaving it."""
        with wp.ScopedDevice(self.device):
            chosen = wp.array(worlds, dtype=int)
            for first in range(0, len(worlds), self.worlds):
                some = slice(first, min(first + self.worlds, len(worlds)))
                wp.launch(pose_scene, self.worlds, [state, chosen[some], self.tinted, self.palette, self.scene])
                self.place()
                self.tracer.trace(images[some])

    @functools.cached_property
    def _rules(self) -> Simulation:
        """A simulation that never steps. It works out where the furniture of a stored state stands."""
        return Simulation(self.task, self.worlds, backend="mujoco", sleep=False, threaded=False)

    def _place(self) -> None:
        mjw.kinematics(self.model, self.data)
        mjw.camlight(self.model, self.data)
        self.tracer.place()
