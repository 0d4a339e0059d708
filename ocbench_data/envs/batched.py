"""Many environments of one task, stepped together on torch tensors."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import warp as wp
from numpy.typing import ArrayLike
from torch import Tensor

from ocbench_data.actions import JOINT_DELTA, get_action_space
from ocbench_data.envs.seeds import Seed, filled_seeds, first_seed, given_seeds
from ocbench_data.envs.time_limit import NO_LIMIT
from ocbench_data.envs.torch_bridge import in_order_with_torch, simulation_device
from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.sim.control import require_valid_actions, write_joint_deltas
from ocbench_data.sim.physics import require_room
from ocbench_data.sim.program import Program, Stage
from ocbench_data.store.schema import CAMERAS
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import NO_STEP_LIMIT, Simulation
from ocbench_data.view.sensors import checked_sensors, sensor_layout

if TYPE_CHECKING:
    from ocbench_data.view.cameras import Cameras


class Step(NamedTuple):
    """The result of `BatchedEnv.step`. Each tensor has a row per environment."""

    observation: Tensor
    """The observation after the action."""
    reward: Tensor
    """The action's reward."""
    terminated: Tensor
    """Whether the episode has ended for any reason but its step limit."""
    truncated: Tensor
    """Whether the episode has reached its step limit."""
    outcome: Tensor
    """An `Outcome` code, which says how the episode has ended, or that it is running."""

    @property
    def success(self) -> Tensor:
        """Whether the task is solved."""
        return self.outcome == int(Outcome.SUCCESS)


def terminated_and_truncated(outcome: Any) -> tuple[Any, Any]:
    """Return Gymnasium's two flags for an `Outcome` code, or for an array or tensor of them."""
    running, timeout = int(Outcome.RUNNING), int(Outcome.TIMEOUT)
    return (outcome > running) & (outcome != timeout), outcome == timeout


class BatchedEnv:
    """Runs `num_envs` copies of one task on torch tensors.

    An observation is a float32 state vector. In a `visual-` task it is the front, side and wrist images, as
    (3, H, W, 3) bytes. A deep or pickled copy of the environment goes on as the original would.

    Args:
        task: A task, or its id.
        num_envs: The number of environments.
        backend: The physics engine: `mujoco`, `warp`, or `auto` for `warp` if there is a usable GPU.
        device: Where the `warp` back end runs, and where the tensors are. The default is torch's current GPU.
        autoreset: Whether a finished environment restarts on the next `step`, and ignores that action. If not, it
            stands still until it is reset.
        max_episode_steps: Episodes are truncated after so many steps, or never if it is -1. The default is the task's
            step limit.
        sleep: Whether the physics may skip objects at rest. That is faster, and stored episodes replay exactly only so.
        coverage: The fraction of each range of start positions that is used, about its middle.
        resolution: The height and width of images [pixels].
        action_space: `joint_delta`, `joint_position` or `end_effector_pose`. See `ocbench_data.actions`.

    Attributes:
        task: The task.
        device: The device of every tensor that is returned.
        action_space_name: The name of the action space.
        action_size: The number of entries in an action.
        sim: The `Simulation` underneath.
    """

    def __init__(
        self,
        task: str | Task,
        num_envs: int,
        *,
        backend: str = "auto",
        device: str | torch.device | None = None,
        autoreset: bool = True,
        max_episode_steps: int | None = None,
        sleep: bool = True,
        coverage: float = 1.0,
        resolution: int = 224,
        action_space: str = "joint_delta",
    ) -> None:
        require_within("resolution", resolution, 16, 1024)
        self._action_space = space = get_action_space(action_space)
        self.action_space_name, self.action_size = space.name, space.size
        self.num_envs, self.resolution = operator.index(num_envs), resolution
        self._sim_options: dict[str, Any] = {"autoreset": autoreset, "sleep": sleep, "coverage": coverage}
        self.sim = sim = Simulation(
            task, self.num_envs, backend=backend, device=simulation_device(backend, device), **self._sim_options
        )
        self.task, self.device = sim.task, torch.device(sim.device)
        if self.task.visual:
            require_room(self.num_envs, len(CAMERAS) * resolution**2 * 3, sim.device)
        self.max_episode_steps = self.task.step_limit if max_episode_steps is None else max_episode_steps
        # These tensors share memory with the simulation, so they must not depend on torch's settings at this moment.
        with in_order_with_torch(self.device), torch.inference_mode(False), self.device:
            self._action_array = (
                sim.io.action if space is JOINT_DELTA else wp.zeros((self.num_envs, space.size), device=sim.device)
            )
            arrays = (self._action_array, sim.io.action, sim.io.observation, sim.io.reward, sim.state.status)
            self._action, self._deltas, self._states, self._reward, self._outcome = map(wp.to_torch, arrays)
        self._cameras: dict[bool, Cameras] = {}  # by `for_video`
        self._rng = np.random.default_rng()
        self._started = False

    @property
    def max_episode_steps(self) -> int:
        """The number of steps after which an episode is truncated, or -1 for never."""
        return self._max_episode_steps

    @max_episode_steps.setter
    def max_episode_steps(self, steps: int) -> None:
        if steps != NO_LIMIT:
            require_within("max_episode_steps", steps, 1)
        self.sim.io.max_steps.fill_(NO_STEP_LIMIT if steps == NO_LIMIT else min(operator.index(steps), NO_STEP_LIMIT))
        self._max_episode_steps = steps

    def reset(self, seed: Seed = None, *, mask: Tensor | np.ndarray | None = None, draw: bool = True) -> Tensor:
        """Start new episodes, and return every environment's observation.

        Args:
            seed: One integer gives environment i `seed + i`, and a sequence gives each its own. Missing seeds are
                drawn from a generator that the last given seed set.
            mask: (num_envs,) booleans that mark the environments to restart. The default is all.
            draw: If False, a visual task returns states this once, which spares it drawing the images.
        """
        seeds = given_seeds(seed, self.num_envs)
        if mask is not None:
            mask = mask.numpy(force=True) if isinstance(mask, Tensor) else np.array(mask)
            if mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise UsageError(f"a reset mask must hold {self.num_envs} booleans, got {mask.dtype} {mask.shape}")
            if not (self._started or mask.all()):
                raise UsageError("reset every environment once before resetting only some")
        if (first := first_seed(seeds)) is not None:
            self._rng = np.random.default_rng(first)
        with in_order_with_torch(self.device):
            self.sim.reset(filled_seeds(seeds, self._rng), mask)
        self._started = True
        return self.observe(draw)

    def step(self, action: Tensor | ArrayLike, *, draw: bool = True) -> Step:
        """Take one control step in every environment.

        Args:
            action: The (num_envs, action_size) actions. Deltas are clipped to [-1, 1]. An absolute target that is
                further than such a delta reaches is approached at that limit.
            draw: If False, a visual task returns states this once, which spares it drawing the images.
        """
        action = self._checked(action)
        self._action.copy_(action if isinstance(action, Tensor) else torch.from_numpy(action))
        with in_order_with_torch(self.device):
            self._step_simulation()
        outcome = self.outcomes()
        return Step(self.observe(draw), self._reward.clone(), *terminated_and_truncated(outcome), outcome)

    def step_on_host(self, action: Tensor | ArrayLike) -> list[np.ndarray]:
        """Take a step as `step` does, and return the observations, rewards and outcomes as NumPy arrays.

        States on the CPU do not pass through torch, whose overhead would slow a single environment.
        """
        if self.sim.device != "cpu" or self.task.visual or isinstance(action, Tensor):
            step = self.step(action)
            return [tensor.numpy(force=True) for tensor in (step.observation, step.reward, step.outcome)]
        actions, states, rewards, outcomes = self._numpy_views
        actions[:] = self._checked(action)
        self._step_simulation()
        return [states.copy(), rewards.copy(), outcomes.copy()]

    def applied_action(self) -> Tensor:
        """Return the last step's actions as (num_envs, 7) `joint_delta` actions, which is how datasets store them."""
        return self._deltas.clamp(-1, 1)

    def observe(self, draw: bool = True) -> Tensor:
        """Return the present observations: the images of a visual task, unless `draw` is False, or else the states."""
        return self.render() if self.task.visual and draw else self.states()

    def states(self) -> Tensor:
        """Return the (num_envs, entries) state observations, whether or not the task is visual."""
        return self._states.clone()

    def outcomes(self) -> Tensor:
        """Return each environment's present `Outcome` code."""
        return self._outcome.clone()

    def render(self, envs: Sequence[int] | None = None, *, for_video: bool = False) -> Tensor:
        """Return the front, side and wrist images of some environments, as (envs, 3, H, W, 3) bytes.

        Args:
            envs: Their indices. The default is all.
            for_video: Whether to mark the goal and dim the saturated wrist view, for people to watch. If False, the
                images are those that the visual task observes.
        """
        return self._sense(("rgb",), envs, for_video)["rgb"]

    def sense(self, sensors: str | Iterable[str], envs: Sequence[int] | None = None) -> dict[str, Tensor]:
        """Return what the three cameras of some environments give now: for each sensor, an (envs, 3, ...) tensor.

        Args:
            sensors: Any of `rgb`, `depth`, `segmentation`, `intrinsics` and `extrinsics`, which
                `ocbench_data.view.sensors` defines. Every task has them all.
            envs: The environments' indices. The default is all.
        """
        return self._sense(checked_sensors(sensors), envs, for_video=False)

    @property
    def segmentation_names(self) -> list[str]:
        """The name of each id in a segmentation image, such as `table`, `gripper` or `block_0`."""
        return self.cameras.segmentation_names

    @property
    def cameras(self) -> "Cameras":
        """The cameras that draw this environment's observations. They can also draw stored states."""
        return self._cameras_for(for_video=False)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of all that the episodes' future depends on, with a row per environment, for `set_state`."""
        return self.sim.get_state()

    def set_state(self, state: Mapping[str, Any]) -> Tensor:
        """Go back to what `get_state` returned, or start episodes from rows of a dataset. Return the observations.

        Rows need `qpos` and `qvel`, and `button_states` and `dynamics_info` where the task has them.
        """
        self._restore(state)
        return self.observe()

    def __getstate__(self) -> dict[str, Any]:
        """Return the options and the state. Captured graphs and engines cannot be copied, so a copy is built anew."""
        options = self._sim_options | {
            "task": self.task,
            "num_envs": self.num_envs,
            "backend": self.sim.backend,
            "device": self.sim.device,
            "max_episode_steps": self.max_episode_steps,
            "resolution": self.resolution,
            "action_space": self.action_space_name,
        }
        return {"options": options, "rng": self._rng, "state": self.get_state() if self._started else None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        BatchedEnv.__init__(self, **saved["options"])
        self._rng = saved["rng"]
        if saved["state"] is not None:
            self._restore(saved["state"])

    def _restore(self, state: Mapping[str, Any]) -> None:
        with in_order_with_torch(self.device):
            self.sim.set_state(state)
        self._started = True

    @functools.cached_property
    def _step_simulation(self) -> Program:
        """The simulation's control step, preceded by the conversion of absolute actions to the deltas that it takes."""
        sim, space = self.sim, self._action_space
        if space is JOINT_DELTA:
            return sim.step
        arguments = (sim.state, self._action_array, space, self.task.fps, sim.io.action)
        return sim.program(before=[Stage(functools.partial(write_joint_deltas, *arguments))])

    @functools.cached_property
    def _numpy_views(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in (self._action, self._states, self._reward, self._outcome)]

    def _checked(self, action: Tensor | ArrayLike) -> Tensor | np.ndarray:
        """Return the actions as a tensor or an array, or refuse a step that cannot be taken."""
        if not self._started:
            raise UsageError("call reset or set_state before step")
        action = action.detach().float() if isinstance(action, Tensor) else np.array(action, np.float32)
        require_valid_actions(action, self._action_space, (self.num_envs,))
        return action

    def _cameras_for(self, for_video: bool) -> "Cameras":
        from ocbench_data.view.cameras import Cameras  # MuJoCo Warp is slow to import, and states do not need it

        if for_video not in self._cameras:
            arguments = (self.task, self.num_envs, self.resolution, self.sim.device)
            self._cameras[for_video] = Cameras(*arguments, for_video=for_video)
        return self._cameras[for_video]

    def _sense(self, sensors: Sequence[str], envs: Sequence[int] | None, for_video: bool) -> dict[str, Tensor]:
        """Draw straight into new tensors on the environment's device."""
        worlds = np.arange(self.num_envs)[slice(None) if envs is None else [int(env) for env in envs]]
        cameras, tensors = self._cameras_for(for_video), {}
        for sensor in sensors:
            shape, dtype = sensor_layout(sensor, self.resolution)
            size = (len(worlds), len(CAMERAS), *shape)
            tensors[sensor] = torch.empty(size, dtype=getattr(torch, dtype), device=self.device)
        if len(worlds):
            with in_order_with_torch(self.device):
                outputs = {s: wp.from_torch(tensors[s], dtype=wp.vec3ub if s == "rgb" else None) for s in sensors}
                cameras.sense_worlds(self.sim.state, worlds, outputs)
        return tensors
