"""The demonstrator as an oracle: what would it do from here?"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import warp as wp

from ocbench_data.demos.continuing import Motion
from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.strategy import complete_knobs
from ocbench_data.errors import UsageError, require_within
from ocbench_data.sim.physics import Program, Stage
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.simulation import STORED_FIELDS, Simulation


class Oracle:
    """Answers from the state alone, in a simulator of its own, so no environment is disturbed.

    It makes no mistakes, and moves at one `pace`, by default the middle of the task's range. Each query
    draws a fresh plan. What a demonstrator would decide once per episode, such as the order of the
    blocks, follows from the progress that the state shows, and otherwise from `seed` plus the world's own seed.
    That is the `seed` entry of the states, as `get_state()` gives it, or else the number of the row.

    With `motion="cruise"` the gripper heads for each waypoint at full speed, which solves the task most surely.
    With `"spline"` it carries its present motion on, as a demonstrator would. That is the one to compare actions with.
    """

    def __init__(
        self,
        task: str | Task,
        *,
        pace: float | None = None,
        variety: float = 1.0,
        motion: Literal["cruise", "spline"] = "cruise",
        seed: int = 0,
        backend: str = "auto",
        device: str | None = None,
    ) -> None:
        require_within("seed", seed, 0, 2**64 - 1)
        if motion not in ("cruise", "spline"):
            raise UsageError(f"unknown motion {motion!r}: choose cruise or spline")
        self.motion = motion
        self.task, self.seed, self.backend, self.device = get_task(task), seed, backend, device
        usual = complete_knobs(self.task, Knobs(pace=None if pace is None else (pace, pace)))
        self.knobs = Knobs(
            pace=usual.pace and (sum(usual.pace) / 2, sum(usual.pace) / 2),
            mistake_probability=None if usual.mistake_probability is None else 0,
            variety=variety,
        )
        self._rng = np.random.default_rng(seed)
        self._rig: tuple[Demonstrator, Program] | None = None

    def action(self, states: Mapping[str, Any]) -> np.ndarray:
        """The (N, 7) actions for N states, from `get_state()` or rows of a dataset. One state gives (7,)."""
        return self.chunk(states, 1)[..., 0, :]

    def chunk(self, states: Mapping[str, Any], length: int | None = None) -> np.ndarray:
        """The (N, length, 7) actions of following a fresh plan from each state. The default is the task's chunk."""
        length = self.task.chunk_length if length is None else length
        require_within("length", length, 1, self.task.step_limit)
        if "qpos" not in states:
            raise UsageError("the oracle needs simulator states, such as env.get_state(), not observations")
        single = np.ndim(states["qpos"]) == 1
        rows = {
            name: np.asarray(states[name])[None] if single else states[name]
            for name in (*STORED_FIELDS, "observation.state", "seed")
            if name in states
        }
        demonstrator, step = self._rig_for(len(rows["qpos"]))
        sim = demonstrator.sim
        sim.set_state(rows)
        sim.state.seed.assign(np.asarray(rows.get("seed", np.arange(sim.worlds)), np.uint64) + np.uint64(self.seed))
        demonstrator.crew.motion_seed.assign(self._rng.integers(2**63, size=sim.worlds, dtype=np.uint64))
        actions = np.empty((sim.worlds, length, 7), np.float32)
        for t in range(length):
            (step if t < length - 1 else demonstrator.act)()
            actions[:, t] = sim.io.action.numpy()
        demonstrator.take_segments()  # it raises if a plan had too many waypoints
        return actions[0] if single else actions

    def _rig_for(self, worlds: int) -> tuple[Demonstrator, Program]:
        if self._rig is None or self._rig[0].sim.worlds != worlds:
            sim = Simulation(self.task, worlds, backend=self.backend, device=self.device, sleep=True)
            demonstrator = Demonstrator(sim, self.knobs, log_size=1, forgetful=True)
            if self.motion == "spline":
                demonstrator.crew.motions = wp.zeros(worlds, dtype=Motion, device=sim.device)
            self._rig = demonstrator, sim.program(before=[Stage(demonstrator.act)])
        return self._rig
