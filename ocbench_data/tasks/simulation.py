"""A batch of worlds of one task: the core under the environments, the generator and the oracle."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
import warp as wp
from numpy.typing import ArrayLike

from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.sim.control import read_touch, set_servo_targets
from ocbench_data.sim.pairs import list_pairs
from ocbench_data.sim.physics import Physics, Program, Stage, choose_backend, require_room
from ocbench_data.sim.physics_mujoco import MujocoPhysics
from ocbench_data.sim.rng import NEXT_EPISODE_STREAM, START_STREAM, Rng, first_counter
from ocbench_data.sim.robot import add_robot
from ocbench_data.sim.scene import empty_scene
from ocbench_data.sim.state import State, allocate_state, field_types
from ocbench_data.tasks.family import Family, Setup, family_of, make_setup, start_arm
from ocbench_data.tasks.observation import ACTION, OBJECTS, PROPRIOCEPTION, show_robot
from ocbench_data.tasks.registry import Task, get_task

STORED_FIELDS = ("qpos", "qvel", "touch", "button_states", "dynamics_info")
NO_STEP_LIMIT = 2**31 - 1


@wp.struct
class StepIO:
    """What goes in and out of a control step."""

    action: wp.array2d[float]
    observation: wp.array2d[float]
    reward: wp.array[float]
    restart: wp.array[bool]  # at the end of this step, begin the episode of `state.seed`
    counters: wp.array[wp.uint64]
    max_steps: wp.array[int]  # an episode is truncated after so many steps; at first, the task's step limit
    last_qpos: wp.array2d[float]  # before this step, for a world that breaks to go back to
    last_qvel: wp.array2d[float]


@wp.func
def is_finite(row: wp.array[float]) -> bool:
    total = float(0.0)
    for i in range(row.shape[0]):
        total += wp.abs(row[i])
    return total < 1e9


@wp.func
def copy_row(to: wp.array[float], source: wp.array[float]) -> None:
    for i in range(source.shape[0]):
        to[i] = source[i]


@wp.func
def abandon(state: State, io: StepIO, w: int) -> None:
    """End a broken world's episode in its last sound state, so that nothing read from it is NaN."""
    copy_row(state.qpos[w], io.last_qpos[w])
    copy_row(state.qvel[w], io.last_qvel[w])
    for i in range(state.sensordata.shape[1]):
        state.sensordata[w, i] = 0.0
    state.placed[w] = True
    state.status[w] = Outcome.BROKEN


@wp.kernel(enable_backward=False)
def begin_step(setup: Setup, state: State, io: StepIO, autoreset: bool) -> None:
    w = wp.tid()
    state.moving[w] = state.status[w] == Outcome.RUNNING
    io.reward[w] = 0.0
    if state.moving[w]:
        copy_row(io.last_qpos[w], state.qpos[w])
        copy_row(io.last_qvel[w], state.qvel[w])
        set_servo_targets(state, w, io.action[w], setup.period)
    elif autoreset:
        io.restart[w] = True
        state.seed[w] = first_counter(state.seed[w], NEXT_EPISODE_STREAM)


class Kernels(NamedTuple):
    end_step: wp.Kernel
    adopt: wp.Kernel


@functools.cache
def family_kernels(family: Family) -> Kernels:
    """The kernels that wrap a family's functions."""
    start, judge, observe, arrange = family.start, family.judge, family.observe, family.arrange
    module = wp.get_module(f"{start.module.name}.kernels")
    wp.set_module_options({"enable_backward": False}, module)

    @wp.func
    def take_up(setup: Setup, state: State, w: int) -> None:
        state.marks[w] = 0
        state.step[w] = 0
        state.status[w] = Outcome.RUNNING
        state.placed[w] = True
        arrange(setup, state, w)

    @wp.func
    def look(setup: Setup, state: State, w: int, io: StepIO) -> None:
        show_robot(io.observation[w], state, w)
        observe(setup, state, w, io.observation[w, OBJECTS:])

    @wp.kernel(module=module)
    def end_step(setup: Setup, state: State, io: StepIO) -> None:
        """Judge the worlds that moved, restart those that were told to, and observe both."""
        w = wp.tid()
        if io.restart[w]:
            for i in range(state.qpos.shape[1]):
                state.qpos[w, i] = 0.0
            for i in range(state.qvel.shape[1]):
                state.qvel[w, i] = 0.0
            state.touch[w] = 0.0
            io.counters[w] = first_counter(state.seed[w], START_STREAM)
            rng = Rng(io.counters, w)
            start_arm(setup, state, w, rng)
            start(setup, state, w, rng)
            take_up(setup, state, w)
        elif state.moving[w]:
            state.step[w] += 1
            finite = is_finite(state.qpos[w]) and is_finite(state.qvel[w]) and is_finite(state.sensordata[w])
            if state.overflowed[w] or not finite:
                abandon(state, io, w)
            else:
                state.touch[w] = read_touch(state, w)
                verdict = judge(setup, state, w)
                io.reward[w] = verdict.reward
                state.status[w] = verdict.outcome
                if verdict.outcome == Outcome.RUNNING and state.step[w] >= io.max_steps[w]:
                    state.status[w] = Outcome.TIMEOUT
        if io.restart[w] or state.moving[w]:
            look(setup, state, w, io)
        io.restart[w] = False
        state.moving[w] = False

    @wp.kernel(module=module)
    def adopt(setup: Setup, state: State, io: StepIO) -> None:
        """Begin an episode from the stored fields as they stand."""
        w = wp.tid()
        take_up(setup, state, w)
        look(setup, state, w, io)

    return Kernels(end_step, adopt)


def build_scene(task: Task) -> mujoco.MjSpec:
    spec = empty_scene(family_of(task).timestep)
    add_robot(spec)
    family_of(task).build(spec, task)
    return spec


def column_names(task: Task) -> dict[str, list[str]]:
    """The name of every entry of every array that a dataset of this task has."""
    columns, model = family_of(task).columns(task), build_scene(task).compile()
    qpos, qvel = [], []
    for joint in map(model.joint, range(model.njnt)):
        free = joint.type == mujoco.mjtJoint.mjJNT_FREE
        qpos += [f"{joint.name}.{x}" for x in ("x", "y", "z", "qw", "qx", "qy", "qz")] if free else [joint.name]
        qvel += [f"{joint.name}.{x}" for x in ("vx", "vy", "vz", "wx", "wy", "wz")] if free else [joint.name]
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
    """Write `io.action`, call `step`, then read `io.observation`, `io.reward` and `state.status`.

    A world whose episode has ended stays as it is until it is restarted. With `autoreset` that
    happens in the next step, which ignores the world's action.

    `sleep` lets the physics skip objects at rest, which is much faster in crowded scenes.
    Generation sleeps, so only a simulation that sleeps replays stored actions exactly.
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
        require_within("the number of worlds", worlds, 1, 2**20)
        require_within("coverage", coverage, 0, 1)
        self.task, self.worlds, self.autoreset = get_task(task), worlds, autoreset
        self.backend, self.device = choose_backend(backend, device)
        family = family_of(self.task)
        self.kernels, self.setup = family_kernels(family), make_setup(self.task, coverage)
        scene = build_scene(self.task)
        if self.backend == "mujoco":
            list_pairs(scene)
        self.model = model = scene.compile()
        columns, substeps = family.columns(self.task), round(1 / self.task.fps / model.opt.timestep)
        build_physics: Callable[[mujoco.MjModel, State, int], Physics]
        if self.backend == "warp":
            from ocbench_data.sim.physics_warp import WarpPhysics

            sleep &= family.sleeps_on_warp
            build_physics = functools.partial(WarpPhysics, contacts=family.contacts(self.task), sleep=sleep)
            bytes_per_world = WarpPhysics.bytes_per_world(model, contacts=family.contacts(self.task))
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
        self.reset(np.arange(worlds))  # even a world without an episode must be fit to step
        self.state.status.fill_(Outcome.IDLE)

    def launch(self, kernel: wp.Kernel, *arguments: Any) -> None:
        """Run `kernel(setup, state, io, *arguments)` on every world."""
        wp.launch(kernel, self.worlds, [self.setup, self.state, self.io, *arguments], device=self.device)

    def program(self, before: Sequence[Stage] = ()) -> Program:
        """A control step, with other stages in front of it."""
        stages = [
            Stage(lambda: self.launch(begin_step, self.autoreset)),
            Stage(self.physics.step, self.physics.capturable),
            Stage(lambda: self.launch(self.kernels.end_step)),
        ]
        return Program([*before, *stages], self.device)

    @functools.cached_property
    def step(self) -> Program:
        """Call it to take one control step."""
        return self.program()

    def reset(self, seeds: ArrayLike, mask: np.ndarray | None = None) -> None:
        """Start in each world the episode of its seed. With a (worlds,) `mask`, the other worlds stay as they are."""
        seeds = np.asarray(seeds, np.uint64)
        self.state.seed.assign(seeds if mask is None else np.where(mask, seeds, self.state.seed.numpy()))
        self.io.restart.assign(np.ones(self.worlds, bool) if mask is None else mask)
        self.io.reward.zero_()
        self.launch(self.kernels.end_step)

    def stored_state(self) -> dict[str, np.ndarray]:
        """The fields that a dataset stores, which may be live views."""
        return {name: getattr(self.state, name).numpy() for name in STORED_FIELDS}

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of everything that the future depends on, with a row per world."""
        engine = self.physics.save()
        return {name: getattr(self.state, name).numpy().copy() for name in field_types(State)} | {"engine": engine}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Go back to what `get_state` returned, or start an episode from rows of a dataset.

        Rows need `qpos` and `qvel`, and `button_states` and `dynamics_info` where the task has them.
        Touch is taken from `touch` or `observation.state` if there is one.
        """
        rows = {"touch": np.zeros(self.worlds), **state}
        if "touch" not in state and "observation.state" in state:
            rows["touch"] = _to_numpy(state["observation.state"])[..., PROPRIOCEPTION.index("gripper.touch")]
        whole = "engine" in state
        values = self._checked(rows, list(field_types(State)) if whole else STORED_FIELDS)
        if whole and not self.physics.can_restore(_to_numpy(state["engine"])):
            raise UsageError(
                f"'engine' was not saved by this task on the {self.backend} backend: "
                "leave it out to start an episode from the rest of the state"
            )
        self._assign({name: value for name, value in values.items() if name in STORED_FIELDS})
        self.launch(self.kernels.adopt)
        if whole:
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
                raise UsageError(f"a state of {self.task.name} needs {name!r}")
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
