"""`Oracle`, which says what the scripted demonstrator would do from any state."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import numpy as np

from ocbench_data.actions import ActionSpaceName, convert_actions, get_action_space
from ocbench_data.demos.context import NO_SUBTASK
from ocbench_data.demos.demonstrator import Demonstrator, OracleMotion
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.spec import complete_knobs, demonstrator_spec
from ocbench_data.errors import UsageError, require_integer, require_within
from ocbench_data.sim.program import Program, Stage
from ocbench_data.tasks.labels import TaskLabels, task_labels
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.simulation import STORED_FIELDS, Simulation


class OracleAnswer(NamedTuple):
    """What the oracle would do from each of N states."""

    actions: np.ndarray
    """The next actions, float32, with shape (N, length, action size)."""
    subtask: dict[str, np.ndarray]
    """The subtask that the first action works on, with the keys and meanings of `ChunkDataset`'s columns. `subtask` and
    `object` are (N,) int64 indices into the lists of `Oracle.vocabulary`. `target` is (N, 4) float32: x, y and z in
    the world frame [m] and a yaw [rad]. Where nothing is left to do they are -1, -1 and zeros."""


class Oracle:
    """An expert that labels any simulator state with the actions that the demonstrator would take from there.

    It answers in a simulator of its own, so no environment is disturbed. It has no memory and makes no mistakes, and
    each query draws a fresh plan. What a demonstrator decides once per episode, such as the order of the blocks, it
    reads from the progress that the state shows. Where that leaves a choice, it goes by `seed` plus the world's own
    seed, which is the `seed` entry of the states if they have one, and otherwise the number of the row.

    Args:
        task: A task or its id.
        pace: The time scale T of its motions in seconds; larger is slower. Default: the middle of the task's range.
        variety: How widely its motions are randomised, from 0 (not at all) to 2. See `Knobs`.
        motion: With `cruise` the gripper heads for each waypoint at full speed, which solves the task most surely. With
            `spline` it continues its present motion as a demonstrator would, which is better for comparing actions.
        seed: Decides its random choices.
        backend: The physics engine that plays a chunk out: `mujoco`, `warp` or `auto`.
        device: Where the `warp` back end runs, such as `cpu` or `cuda:1`.
    """

    def __init__(
        self,
        task: str | Task,
        *,
        pace: float | None = None,
        variety: float = 1.0,
        motion: OracleMotion = "cruise",
        seed: int = 0,
        backend: str = "auto",
        device: str | None = None,
    ) -> None:
        require_within("seed", seed, 0, 2**64 - 1)
        if motion not in get_args(OracleMotion):
            raise UsageError(f"unknown motion {motion!r}: choose cruise or spline")
        self.task, self.motion, self.seed, self.backend, self.device = get_task(task), motion, seed, backend, device
        spec = demonstrator_spec(self.task)
        if not spec.can_resume:
            raise UsageError(
                f"{self.task.name} has no oracle, because its demonstrator cannot start in the middle of a subtask: "
                "give its Planner a resume function, as in docs/extending.md"
            )
        usual = complete_knobs(self.task, Knobs(pace=None if pace is None else (pace, pace)))
        self.knobs = Knobs(
            pace=usual.pace and (sum(usual.pace) / 2, sum(usual.pace) / 2),
            mistake_probability=None if usual.mistake_probability is None else 0,
            variety=variety,
        )
        self._declared = task_labels(self.task) or TaskLabels(objects=(), subtasks=())
        undeclared = sorted({kind.name for kind in spec.subtasks} - {*self._declared.subtask_names})
        self.vocabulary = {"subtask": (*self._declared.subtask_names, *undeclared), "object": self._declared.objects}
        """The name of each value of the `subtask` and `object` labels, as in `ChunkDataset.vocabulary`."""
        self._rng = np.random.default_rng(seed)
        self._cached: tuple[Demonstrator, Program] | None = None

    def action(self, states: Mapping[str, Any], action_space: ActionSpaceName = "joint_delta") -> np.ndarray:
        """Return the next action in each of N states, with shape (N, action size). See `query` for the arguments."""
        return self.chunk(states, 1, action_space)[..., 0, :]

    def chunk(
        self, states: Mapping[str, Any], length: int | None = None, action_space: ActionSpaceName = "joint_delta"
    ) -> np.ndarray:
        """Return the next actions from each of N states, with shape (N, length, action size). See `query`."""
        actions, _ = self._play(states, length, action_space)
        return actions[0] if _is_single(states) else actions

    def subtask(self, states: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return the subtask that the oracle would do in each of N states, as in `OracleAnswer.subtask`.

        This uses up none of the oracle's random numbers, so it changes no later answer. See `query` for the argument.
        """
        demonstrator, _ = self._load(states)
        demonstrator.act()
        return self._labels(demonstrator.subtasks(), _is_single(states))

    def query(
        self, states: Mapping[str, Any], length: int | None = None, action_space: ActionSpaceName = "joint_delta"
    ) -> OracleAnswer:
        """Return both the next actions and the subtask that they begin, for each of N states.

        Args:
            states: Arrays or tensors with N rows, from an environment's `get_state()` or from a dataset: `qpos`, `qvel`
                and, where the task has them, `button_states` and `dynamics_info`. A single state may leave out the
                first axis, and its answer then does too.
            length: The number of actions. Default: the task's chunk length, which is 25, or 3 in lite tasks.
            action_space: The space of the actions: `joint_delta`, `joint_position` or `end_effector_pose`.
        """
        actions, subtasks = self._play(states, length, action_space)
        single = _is_single(states)
        return OracleAnswer(actions[0] if single else actions, self._labels(subtasks, single))

    def _play(self, states: Mapping[str, Any], length: int | None, action_space: str) -> tuple[np.ndarray, np.ndarray]:
        """Follow the oracle from N states. Return its (N, length, size) actions, and its (N,) first `Subtask`s."""
        length = self.task.chunk_length if length is None else require_integer("length", length)
        require_within("length", length, 1, self.task.step_limit)
        size = get_action_space(action_space).size
        demonstrator, step = self._load(states)
        sim = demonstrator.sim
        demonstrator.batch.motion_seeds.assign(self._rng.integers(2**63, size=sim.worlds, dtype=np.uint64))
        actions = np.empty((sim.worlds, length, size), np.float32)
        for t in range(length):
            qpos = sim.state.qpos.numpy().copy()
            if t < length - 1:
                step()
            else:  # the last action need not be simulated
                demonstrator.act()
            actions[:, t] = convert_actions(sim.io.action.numpy(), action_space, self.task.fps, qpos=qpos)
            if t == 0:
                subtasks = demonstrator.subtasks()
        demonstrator.take_segments()  # it raises if a plan had too many waypoints
        return actions, subtasks

    def _labels(self, subtasks: np.ndarray, single: bool) -> dict[str, np.ndarray]:
        """Return `OracleAnswer.subtask` for (N,) `Subtask` records, labelled as a dataset's segments are."""
        kinds, count = demonstrator_spec(self.task).subtasks, len(subtasks)
        index, item = np.full(count, -1, np.int64), np.full(count, -1, np.int64)
        target = np.zeros((count, 4), np.float32)
        for row in np.flatnonzero(subtasks["kind"] != NO_SUBTASK):
            kind = kinds[subtasks[row]["kind"]]
            index[row] = self.vocabulary["subtask"].index(kind.name)
            if kind.name in self._declared.subtask_names:
                _, item[row], target[row] = self._declared.encode({"subtask": kind.name, **kind.columns(subtasks[row])})
        labels: dict[str, np.ndarray] = {"subtask": index, "object": item, "target": target}
        return {name: rows[0] for name, rows in labels.items()} if single else labels

    def _load(self, states: Mapping[str, Any]) -> tuple[Demonstrator, Program]:
        """Put the states into the oracle's simulation. Return its demonstrator, and a step that it controls."""
        if "qpos" not in states:
            raise UsageError("the oracle needs simulator states, such as env.get_state(), not observations")
        rows = {
            name: np.asarray(states[name])[None] if _is_single(states) else states[name]
            for name in (*STORED_FIELDS, "observation.state", "seed")
            if name in states
        }
        worlds = len(rows["qpos"])
        if self._cached is None or self._cached[0].sim.worlds != worlds:
            sim = Simulation(self.task, worlds, backend=self.backend, device=self.device, sleep=True)
            demonstrator = Demonstrator(sim, self.knobs, oracle=self.motion)
            self._cached = demonstrator, sim.program(before=[Stage(demonstrator.act)])
        sim = self._cached[0].sim
        sim.set_state(rows)
        sim.state.seed.assign(np.asarray(rows.get("seed", np.arange(worlds)), np.uint64) + np.uint64(self.seed))
        return self._cached


def _is_single(states: Mapping[str, Any]) -> bool:
    """Return whether the states are one state, without a batch axis."""
    return np.ndim(states["qpos"]) == 1
