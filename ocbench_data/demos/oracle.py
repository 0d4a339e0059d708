"""`Oracle`, which says what the scripted demonstrator would do from any state."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from ocbench_data.demos.demonstrator import Demonstrator, OracleMotion
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.spec import complete_knobs, demonstrator_spec
from ocbench_data.errors import UsageError, require_within
from ocbench_data.sim.physics import Program, Stage
from ocbench_data.tasks.observation import ACTION
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.simulation import STORED_FIELDS, Simulation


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
        if not demonstrator_spec(self.task).can_resume:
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
        self._rng = np.random.default_rng(seed)
        self._cached: tuple[Demonstrator, Program] | None = None

    def action(self, states: Mapping[str, Any]) -> np.ndarray:
        """Return the next action in each of N states, with shape (N, 7). See `chunk` for the argument."""
        return self.chunk(states, 1)[..., 0, :]

    def chunk(self, states: Mapping[str, Any], length: int | None = None) -> np.ndarray:
        """Return the next `length` actions from each of N states, with shape (N, length, 7).

        Args:
            states: Arrays or tensors with N rows, from an environment's `get_state()` or from a dataset: `qpos`, `qvel`
                and, where the task has them, `button_states` and `dynamics_info`. A single state may leave out the
                first axis, and its answer then does too.
            length: The number of actions. Default: the task's chunk length, which is 25, or 3 in lite tasks.
        """
        length = self.task.chunk_length if length is None else length
        require_within("length", length, 1, self.task.step_limit)
        demonstrator, step = self._load(states)
        sim = demonstrator.sim
        demonstrator.batch.motion_seeds.assign(self._rng.integers(2**63, size=sim.worlds, dtype=np.uint64))
        actions = np.empty((sim.worlds, length, len(ACTION)), np.float32)
        for t in range(length):
            if t < length - 1:
                step()
            else:  # the last action need not be simulated
                demonstrator.act()
            actions[:, t] = sim.io.action.numpy()
        demonstrator.take_segments()  # it raises if a plan had too many waypoints
        return actions[0] if _is_single(states) else actions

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
