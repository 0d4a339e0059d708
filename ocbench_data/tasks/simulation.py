"""`Simulation`, a batch of worlds of one task. The environments, the generator and the oracle are all built on it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
import warp as wp
from numpy.typing import ArrayLike

from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.sim.pairs import list_pairs
from ocbench_data.sim.physics import Physics, choose_backend, require_room
from ocbench_data.sim.physics_mujoco import MujocoPhysics
from ocbench_data.sim.program import Program, Stage
from ocbench_data.sim.robot import add_robot
from ocbench_data.sim.scene import empty_scene
from ocbench_data.sim.state import State, allocate_state, field_types
from ocbench_data.tasks.family import family_of, make_task_params
from ocbench_data.tasks.observation import ACTION, GRIPPER_TOUCH, OBJECTS, POSITION, PROPRIOCEPTION, QUATERNION, named
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.step import StepIO, begin_step, family_kernels

STORED_FIELDS = ("qpos", "qvel", "touch", "button_states", "dynamics_info")
"""The fields of a `State` that datasets store. An episode can go on from these alone."""
NO_STEP_LIMIT = 2**31 - 1
"""The value of `StepIO.max_steps` that never truncates."""
MAX_WORLDS = 2**20


def build_scene(task: Task) -> mujoco.MjSpec:
    """Return a task's MuJoCo model, not yet compiled: the table, the robot and the family's objects."""
    family = family_of(task)
    spec = empty_scene(family.timestep)
    add_robot(spec)
    family.build(spec, task)
    return spec


def column_names(task: Task) -> dict[str, list[str]]:
    """Return the names of the entries of each array that a dataset of this task has, such as `qpos`, by its key."""
    columns, model = family_of(task).columns(task), build_scene(task).compile()
    qpos: list[str] = []
    qvel: list[str] = []
    for joint in map(model.joint, range(model.njnt)):
        is_free = joint.type == mujoco.mjtJoint.mjJNT_FREE
        qpos += named(joint.name, POSITION + QUATERNION) if is_free else [joint.name]
        qvel += named(joint.name, ["vx", "vy", "vz", "wx", "wy", "wz"]) if is_free else [joint.name]
    names = {
        "observation.state": PROPRIOCEPTION + columns.observation,
        "action": ACTION,
        "qpos": qpos,
        "qvel": qvel,
        "button_states": columns.button_states,
        "dynamics_info": columns.dynamics_info,
    }
    return {key: entries for key, entries in names.items() if entries}


class Simulation:
    """Simulate many copies (*worlds*) of one task, in Warp arrays that have a row per world.

    Call `reset` to start episodes. Then write `io.action`, call `step()`, and read `io.observation`, `io.reward` and
    `state.status`. A world whose episode has ended stays as it is until it is restarted.

    Args:
        task: A task or its id.
        worlds: The number of worlds.
        backend: The physics engine: `mujoco` (CPU), `warp` (CPU or GPU), or `auto`, which is `warp` if there is a GPU.
        device: Where the `warp` back end runs, such as `cpu` or `cuda:1`. By default it takes the first GPU.
        autoreset: Whether a world whose episode has ended restarts in the next step, which ignores its action.
        sleep: Whether the physics skips objects at rest, which is much faster in crowded scenes. Generation does, so
            only a simulation that does too replays stored actions exactly.
        threaded: Whether the `mujoco` back end may spread the worlds over threads.
        coverage: The fraction of each range of start positions that is used, about its middle.
    """

    def __init__(
        self,
        task: str | Task,
        worlds: int,
        *,
        backend: str = "auto",
        device: str | None = None,
        autoreset: bool = False,
        sleep: bool = True,
        threaded: bool = True,
        coverage: float = 1.0,
    ) -> None:
        require_within("the number of worlds", worlds, 1, MAX_WORLDS)
        require_within("coverage", coverage, 0, 1)
        self.task, self.worlds, self.autoreset = get_task(task), worlds, autoreset
        self.backend, self.device = choose_backend(backend, device)
        family = family_of(self.task)
        self.kernels, self.task_params = family_kernels(family), make_task_params(self.task, coverage)
        scene = build_scene(self.task)
        if self.backend == "mujoco":
            list_pairs(scene)
        self.model = model = scene.compile()
        columns, substeps = family.columns(self.task), round(1 / self.task.fps / model.opt.timestep)
        build_physics: Callable[[mujoco.MjModel, State, int], Physics]
        if self.backend == "warp":
            from ocbench_data.sim.physics_warp import WarpPhysics

            sleep, contacts = sleep and family.sleeps_on_warp, family.max_contacts(self.task)
            build_physics = functools.partial(WarpPhysics, contacts=contacts, sleep=sleep)
            bytes_per_world = WarpPhysics.bytes_per_world(model, contacts=contacts)
        else:
            build_physics = functools.partial(MujocoPhysics, sleep=sleep, threaded=threaded)
            bytes_per_world = MujocoPhysics.bytes_per_world(model, sleep=sleep)
        require_room(worlds, bytes_per_world, self.device)
        with wp.ScopedDevice(self.device):
            self.state = allocate_state(model, worlds, len(columns.button_states), len(columns.dynamics_info))
            self.io = StepIO()
            self.io.action = wp.zeros((worlds, len(ACTION)))
            self.io.observation = wp.zeros((worlds, OBJECTS + len(columns.observation)))
            self.io.reward, self.io.restart = wp.zeros(worlds), wp.zeros(worlds, dtype=bool)
            self.io.counters = wp.zeros(worlds, dtype=wp.uint64)
            self.io.max_steps = wp.full(worlds, self.task.step_limit, dtype=int)
            self.io.last_qpos, self.io.last_qvel = wp.zeros_like(self.state.qpos), wp.zeros_like(self.state.qvel)
            self.physics = build_physics(model, self.state, substeps)
        self.reset(np.arange(worlds))  # the physics steps idle worlds too, so they need a valid state
        self.state.status.fill_(Outcome.IDLE)

    def launch(self, kernel: wp.Kernel, *arguments: Any) -> None:
        """Run `kernel(task_params, state, io, *arguments)` with one thread per world."""
        wp.launch(kernel, self.worlds, [self.task_params, self.state, self.io, *arguments], device=self.device)

    def program(self, before: Sequence[Stage] = ()) -> Program:
        """Return a callable that runs the stages `before`, such as a demonstrator, and then one control step."""
        stages = [
            Stage(lambda: self.launch(begin_step, self.autoreset)),
            Stage(self.physics.step, self.physics.capturable),
            Stage(lambda: self.launch(self.kernels.end_step)),
        ]
        return Program([*before, *stages], self.device)

    @functools.cached_property
    def step(self) -> Program:
        """The callable that takes one control step in every running world."""
        return self.program()

    def reset(self, seeds: ArrayLike, mask: np.ndarray | None = None) -> None:
        """Start new episodes.

        Args:
            seeds: A (worlds,) array of integers. Each decides the start of its world's episode.
            mask: A (worlds,) array of booleans that says which worlds restart. By default all do.
        """
        seeds = np.asarray(seeds, np.uint64)
        self.state.seed.assign(seeds if mask is None else np.where(mask, seeds, self.state.seed.numpy()))
        self.io.restart.assign(np.ones(self.worlds, bool) if mask is None else mask)
        self.io.reward.zero_()
        self.launch(self.kernels.end_step)

    def stored_state(self) -> dict[str, np.ndarray]:
        """Return the `STORED_FIELDS`, with a row per world. On the CPU they are views, which the next step changes."""
        return {name: getattr(self.state, name).numpy() for name in STORED_FIELDS}

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of all that later steps depend on, with a row per world. `engine` is the physics' own."""
        engine = self.physics.save()
        return {name: getattr(self.state, name).numpy().copy() for name in field_types(State)} | {"engine": engine}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Go back to what `get_state` returned, or start an episode from rows of a dataset.

        Args:
            state: Arrays or tensors with a row per world. Rows of a dataset need `qpos` and `qvel`, and `button_states`
                and `dynamics_info` where the task has them. Touch is read from `touch` or `observation.state`, and is
                otherwise 0.
        """
        rows = {"touch": np.zeros(self.worlds), **state}
        if "touch" not in state and "observation.state" in state:
            rows["touch"] = _to_numpy(state["observation.state"])[..., GRIPPER_TOUCH]
        is_snapshot = "engine" in state
        values = self._checked(rows, list(field_types(State)) if is_snapshot else STORED_FIELDS)
        if is_snapshot and not self.physics.can_restore(_to_numpy(state["engine"])):
            raise UsageError(
                f"'engine' was not saved by this task on the {self.backend} backend: "
                "leave it out to start an episode from the rest of the state"
            )
        self._assign({name: value for name, value in values.items() if name in STORED_FIELDS})
        self.launch(self.kernels.start_from_stored)
        if is_snapshot:
            self._assign(values)
            self.physics.restore(_to_numpy(state["engine"]))

    def _checked(self, rows: Mapping[str, Any], names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return those of the named fields that this task has, or refuse them before anything has changed."""
        values = {}
        for name in names:
            array = getattr(self.state, name)
            if not array.size:
                continue
            if name not in rows:
                raise UsageError(
                    f"a state of {self.task.name} needs {name!r}: pass get_state(), or all of a dataset's rows"
                )
            values[name] = value = _to_numpy(rows[name])
            shape = (*array.shape, *getattr(array.dtype, "_shape_", ()))
            if value.shape != shape or not np.isfinite(value).all():
                raise UsageError(f"{name!r} must be finite with shape {shape}, got shape {value.shape}")
        return values

    def _assign(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            getattr(self.state, name).assign(value)


def _to_numpy(value: Any) -> np.ndarray:
    """Return an array on the host. A torch tensor may be on any device."""
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)
