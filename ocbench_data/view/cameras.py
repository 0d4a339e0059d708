"""Drawing stored states through the front, side and wrist cameras, with MuJoCo Warp's ray tracer."""

import re
from collections.abc import Mapping

import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.errors import require_within
from ocbench_data.sim.physics import Program, Stage, choose_backend
from ocbench_data.store.manifest import CAMERAS
from ocbench_data.tasks.catalogue import Task
from ocbench_data.tasks.simulation import Simulation
from ocbench_data.view.objects import looks_of
from ocbench_data.view.stage import DRAWN_FIELDS, build_stage

GPU_PIXELS = 512 * 224**2
"""Per camera, in one pass."""


class Cameras:
    """`worlds` is how many states usually come at once. A CPU gains nothing from batches, so it draws them singly."""

    def __init__(self, task: Task, worlds: int = 1, resolution: int = 224, device: str | None = None) -> None:
        require_within("resolution", resolution, 16, 1024)
        _, device = choose_backend("warp", device)
        self.worlds = 1 if device == "cpu" else max(1, min(worlds, GPU_PIXELS // resolution**2))
        self.resolution = resolution
        self.rules = Simulation(task, self.worlds, backend="mujoco", threaded=False)  # it knows where furniture goes
        stage = build_stage(task)
        self.palette = np.array([(*colour, 1) for colour in looks_of(task).state_colours], np.float32)
        self.tinted = {
            geom: int(match[1])
            for geom in range(stage.ngeom)
            if (match := re.match(r"button_(\d+)/", stage.geom(geom).name))
        }
        with wp.ScopedDevice(device):
            self.model = mjw.put_model(stage, batch_sizes={"geom_rgba": self.worlds})
            self.data = mjw.make_data(stage, nworld=self.worlds, nconmax=1, njmax=1)
            self.context = mjw.create_render_context(
                stage,
                self.worlds,
                cam_res=(resolution, resolution),
                render_rgb=True,
                use_shadows=True,
                shadow_light_fraction=0.0,
                render_skybox=True,
                enable_specular=False,
                enable_emission=False,
                enable_per_light_ambient=False,
            )
        self.colours = self.model.geom_rgba.numpy().copy()
        self.trace = Program([Stage(self._trace)], device)

    def draw(self, states: Mapping[str, np.ndarray]) -> np.ndarray:
        """The (N, 3, H, W, 3) bytes of N states, in the order front, side, wrist."""
        count = len(states["qpos"])
        images = np.empty((count, len(CAMERAS), self.resolution, self.resolution, 3), np.uint8)
        for first in range(0, count, self.worlds):
            rows = np.minimum(np.arange(first, first + self.worlds), count - 1)
            self._pose({name: np.asarray(states[name])[rows] for name in DRAWN_FIELDS if name in states})
            self.trace()
            bgra = self.context.rgb_data.numpy().view(np.uint8).reshape(self.worlds, *images.shape[1:-1], 4)
            for channel in range(3):
                images[first : first + self.worlds, ..., channel] = bgra[: count - first, ..., 2 - channel]
        return images

    def _pose(self, states: dict[str, np.ndarray]) -> None:
        state = self.rules.state
        self.rules.set_state(states | {"qvel": np.zeros(state.qvel.shape)})
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            if getattr(state, name).size:
                getattr(self.data, name).assign(getattr(state, name).numpy())
        if self.tinted:
            self.colours[:, list(self.tinted)] = self.palette[
                state.button_states.numpy()[:, list(self.tinted.values())]
            ]
            self.model.geom_rgba.assign(self.colours)

    def _trace(self) -> None:
        mjw.kinematics(self.model, self.data)
        mjw.camlight(self.model, self.data)
        mjw.refit_bvh(self.model, self.data, self.context)
        mjw.render(self.model, self.data, self.context)
