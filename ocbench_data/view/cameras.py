"""Drawing the states of a task through its front, side and wrist cameras."""

import functools
from collections.abc import Iterable, Mapping

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.errors import require_within
from ocbench_data.sim.physics import choose_backend
from ocbench_data.sim.program import Program, Stage
from ocbench_data.sim.state import State, field_types
from ocbench_data.store.schema import CAMERAS
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import Simulation
from ocbench_data.view.appearance import appearance_of
from ocbench_data.view.goals import GoalMarkers
from ocbench_data.view.paint import WHITE, button_shown_by
from ocbench_data.view.scene import DRAWN_FIELDS, build_visual_model, segmentation_names
from ocbench_data.view.sensor_kernels import trace_depth_and_segmentation, write_extrinsics, write_intrinsics
from ocbench_data.view.sensors import checked_sensors, sensor_layout
from ocbench_data.view.tracer import Tracer

wp.set_module_options({"enable_backward": False})

DEFAULT_RESOLUTION = 224
GPU_PIXELS = 512 * DEFAULT_RESOLUTION**2
"""The most pixels per camera that a GPU draws in one pass."""
VIDEO_EXPOSURE = (1.0, 1.0, 0.8)
"""Each camera's exposure in videos. At 1, the table saturates the wrist camera, as in the benchmark's observations."""
POSE_FIELDS = ("qpos", "mocap_pos", "mocap_quat", "button_states")
"""The fields of a `State` that the cameras read."""


@wp.struct
class SceneArrays:
    """The arrays of MuJoCo Warp that decide what is drawn, under their own names, with a row per world of one pass."""

    qpos: wp.array2d[float]  # (rows, nq)
    mocap_pos: wp.array2d[wp.vec3]  # (rows, mocap bodies)
    mocap_quat: wp.array2d[wp.quat]  # (rows, mocap bodies)
    geom_rgba: wp.array2d[wp.vec4]  # (rows, geoms)


@wp.struct
class ButtonColours:
    """The shapes whose colour shows a button's state."""

    geoms: wp.array[int]  # (shapes,): each one's index in the model
    buttons: wp.array[int]  # (shapes,): the button that it shows
    palette: wp.array[wp.vec4]  # (states,): the colour of each state


@wp.kernel
def pose_scene(state: State, chosen: wp.array[int], colours: ButtonColours, scene: SceneArrays) -> None:
    """Copy the chosen worlds of a simulation into the rows of the scene. Rows that are left over repeat the last."""
    row = wp.tid()
    world = chosen[wp.min(row, chosen.shape[0] - 1)]
    for i in range(state.qpos.shape[1]):
        scene.qpos[row, i] = state.qpos[world, i]
    for mocap in range(state.mocap_pos.shape[1]):
        scene.mocap_pos[row, mocap] = state.mocap_pos[world, mocap]
        scene.mocap_quat[row, mocap] = state.mocap_quat[world, mocap]
    for i in range(colours.geoms.shape[0]):
        button_state = wp.clamp(state.button_states[world, colours.buttons[i]], 0, colours.palette.shape[0] - 1)
        scene.geom_rgba[row, colours.geoms[i]] = colours.palette[button_state]


class Cameras:
    """The three cameras of a task. Every result has them in the order front, side, wrist.

    Args:
        task: The task whose scene is drawn.
        worlds: How many states usually come at once. A CPU gains nothing from batches, so it draws them singly.
        resolution: The height and width of an image, from 16 to 1024 [pixels].
        device: The Warp device to draw on. The default is the first usable GPU, or else the CPU.
        for_video: Whether the colour images are for people to watch, and not observations. They then mark the task's
            goal, and the wrist camera is dimmed so that its view is not saturated.
    """

    def __init__(
        self,
        task: Task,
        worlds: int = 1,
        resolution: int = DEFAULT_RESOLUTION,
        device: str | None = None,
        *,
        for_video: bool = False,
    ) -> None:
        require_within("resolution", resolution, 16, 1024)
        _, device = choose_backend("warp", device)
        most_worlds = 1 if device == "cpu" else GPU_PIXELS // max(resolution, DEFAULT_RESOLUTION) ** 2
        self.worlds = max(1, min(worlds, most_worlds))
        self.task, self.resolution, self.device = task, resolution, device
        model = build_visual_model(task)
        exposure = VIDEO_EXPOSURE if for_video else (1.0,) * len(CAMERAS)
        goals = appearance_of(task).goals(task) if for_video else ()
        with wp.ScopedDevice(device):
            self._button_colours = _button_colours(model, task)
            self.model = mjw.put_model(model, batch_sizes={"geom_rgba": self.worlds})
            self.data = mjw.make_data(model, nworld=self.worlds, nconmax=1, njmax=1)
            poses = {name: getattr(self.data, name) for name in ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat")}
            self._tracer = Tracer(model, poses | {"geom_rgba": self.model.geom_rgba}, resolution, exposure)
            self._goals = GoalMarkers(goals, model, self._tracer, self.data.xpos) if goals else None
        self._scene = SceneArrays()
        for name in field_types(SceneArrays):
            setattr(self._scene, name, getattr(self.model if name == "geom_rgba" else self.data, name))
        self._place_shapes = Program([Stage(self._compute_poses)], device)

    @functools.cached_property
    def segmentation_names(self) -> list[str]:
        """The name of each id in a segmentation image."""
        return segmentation_names(self.task)

    def draw(self, states: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the colour images of N stored states, as (N, 3, H, W, 3) bytes on the host. See `sense`."""
        return self.sense(states, ["rgb"])["rgb"]

    def sense(self, states: Mapping[str, np.ndarray], sensors: Iterable[str]) -> dict[str, np.ndarray]:
        """Return what some sensors give for N stored states: for each, an (N, 3, ...) array on the host.

        Args:
            states: Rows of a dataset: `qpos`, and `button_states` and `dynamics_info` where the task has them.
            sensors: Names from `ocbench_data.view.sensors`.
        """
        count, outputs = len(states["qpos"]), {}
        for sensor in checked_sensors(sensors):
            shape, dtype = sensor_layout(sensor, self.resolution)
            warp_dtype = wp.dtype_from_numpy(np.dtype(dtype))
            if sensor == "rgb":  # a Warp array has at most four dimensions, so a pixel is one element
                shape, warp_dtype = shape[:-1], wp.vec3ub
            outputs[sensor] = wp.empty((count, len(CAMERAS), *shape), dtype=warp_dtype, device=self.device)
        for first in range(0, count, self.worlds):
            stop = min(first + self.worlds, count)
            some_outputs = {sensor: array[first:stop] for sensor, array in outputs.items()}
            self.sense_worlds(self._full_state(states, first), np.arange(stop - first), some_outputs)
        return {sensor: array.numpy() for sensor, array in outputs.items()}

    def sense_worlds(self, state: State, worlds: np.ndarray, outputs: Mapping[str, wp.array]) -> None:
        """Draw N worlds of a simulation that is on the cameras' device, without leaving that device.

        Args:
            state: The simulation's state.
            worlds: The (N,) indices of the worlds to draw.
            outputs: For each sensor that is wanted, the (N, 3, ...) array to fill. That of `rgb` holds `wp.vec3ub`.
        """
        if "segmentation" in outputs:
            _ = self.segmentation_names  # this refuses a scene that has more objects than ids
        with wp.ScopedDevice(self.device):
            chosen = wp.array(worlds, dtype=int)
            for first in range(0, len(worlds), self.worlds):
                rows = slice(first, min(first + self.worlds, len(worlds)))
                wp.launch(pose_scene, self.worlds, [state, chosen[rows], self._button_colours, self._scene])
                self._place_shapes()
                self._trace({sensor: array[rows] for sensor, array in outputs.items()})

    def _trace(self, outputs: Mapping[str, wp.array]) -> None:
        """Fill the arrays of some sensors from the worlds as they were last placed."""
        scenery, posed = self._tracer.scenery, self._tracer.posed
        if "rgb" in outputs:
            self._tracer.trace(outputs["rgb"])
            if self._goals:
                self._goals.overlay(outputs["rgb"])
        if "depth" in outputs or "segmentation" in outputs:
            pixels = outputs["depth" if "depth" in outputs else "segmentation"].shape
            arguments = [scenery, posed, self.resolution, outputs.get("depth"), outputs.get("segmentation")]
            wp.launch(trace_depth_and_segmentation, pixels, arguments)
        if "intrinsics" in outputs:
            wp.launch(write_intrinsics, outputs["intrinsics"].shape, [scenery, self.resolution, outputs["intrinsics"]])
        if "extrinsics" in outputs:
            wp.launch(write_extrinsics, outputs["extrinsics"].shape, [posed, outputs["extrinsics"]])

    def _full_state(self, states: Mapping[str, np.ndarray], first: int) -> State:
        """Return the `POSE_FIELDS` of one pass of stored states, from row `first` on, on the cameras' device."""
        rows = np.minimum(np.arange(first, first + self.worlds), len(states["qpos"]) - 1)
        stored = {name: np.asarray(states[name])[rows] for name in DRAWN_FIELDS if name in states}
        self._simulation.set_state(stored | {"qvel": np.zeros(self._simulation.state.qvel.shape)})
        state = State()
        for name in POSE_FIELDS:
            setattr(state, name, getattr(self._simulation.state, name).to(self.device))
        return state

    @functools.cached_property
    def _simulation(self) -> Simulation:
        """A simulation that is never stepped. Its task's rules work out where a stored state's furniture stands."""
        return Simulation(self.task, self.worlds, backend="mujoco", sleep=False, threaded=False)

    def _compute_poses(self) -> None:
        mjw.kinematics(self.model, self.data)
        mjw.camlight(self.model, self.data)
        self._tracer.place()
        if self._goals:
            self._goals.recolour()


def _button_colours(model: mujoco.MjModel, task: Task) -> ButtonColours:
    """Return the model's shapes that show a button's state, on Warp's current device."""
    buttons = {geom: button_shown_by(model.geom(geom).name) for geom in range(model.ngeom)}
    geoms = [geom for geom, button in buttons.items() if button is not None]
    colours = ButtonColours()
    colours.geoms, colours.buttons = wp.array(geoms, dtype=int), wp.array([buttons[g] for g in geoms], dtype=int)
    colours.palette = wp.array(
        [(*colour, 1) for colour in appearance_of(task).button_colours or [WHITE]], dtype=wp.vec4
    )
    return colours
