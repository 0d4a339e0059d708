"""The `mujoco` back end: physics on the CPU, through `mujoco.batch.Batch`."""

import contextlib
import functools

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.sim.mujoco_settings import disable_default_log_file, profiler_clock_stopped
from ocbench_data.sim.sleep import FULLY_AWAKE, SleepRestorer, is_valid_sleep_state
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State

WORLDS_PER_THREAD = 8
"""With fewer worlds than this, waking a thread costs more than it saves."""
NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE
"""Given to `Batch.reset`, this skips the forward pass that would follow."""
BYTES_PER_MJDATA = 2**18
"""What an `MjData` takes beyond its arrays: the structure itself, and the part of its arena that a scene touches."""

disable_default_log_file()


class MujocoPhysics:
    """A `Physics` that keeps each world in float64, and copies it to the float32 `State` after every control step.

    Args:
        model: The compiled scene. Its options are changed.
        state: The worlds to simulate, on the CPU.
        substeps: The physics steps in a control step.
        sleep: Whether MuJoCo may skip objects at rest. Each world then needs an `MjData` of its own.
        threaded: Whether to spread the worlds over the usable cores.
    """

    capturable = False

    @staticmethod
    def bytes_per_world(model: mujoco.MjModel, *, sleep: bool) -> int:
        """Return roughly how much memory a world takes."""
        state_bytes = 8 * mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
        return 2 * state_bytes + (mujoco.MjData(model).nbuffer + BYTES_PER_MJDATA if sleep else 0)

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, sleep: bool, threaded: bool) -> None:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET  # a diverged world must be seen, not hidden
        if sleep:
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # little is awake, even in a large scene
        self.substeps, worlds = substeps, len(state.qpos)
        threads = max(1, min(usable_cores(), worlds // WORLDS_PER_THREAD)) if threaded else 1
        try:
            self.batch = batch = Batch(model, worlds, nthread=threads, persistent=sleep)
        except (MemoryError, ValueError, mujoco.FatalError) as error:  # a limit on address space counts whole arenas
            if "alloc" not in str(error).lower():
                raise
            raise UsageError(f"there is no memory for {worlds:,} worlds: ask for fewer") from error
        self.moving, self.placed, self.overflowed = state.moving.numpy(), state.placed.numpy(), state.overflowed.numpy()

        # Each list pairs arrays of the engine with the views of the `State` that they are copied from or to.
        motion = [(batch.qpos, state.qpos.numpy()), (batch.qvel, state.qvel.numpy())]
        self.outputs = [*motion, (batch.sensordata, state.sensordata.numpy())]
        self.reset_inputs = motion
        if model.nmocap:
            self.reset_inputs += [
                (batch.mocap_pos, state.mocap_pos.numpy()),
                (batch.mocap_quat, state.mocap_quat.numpy()),
            ]
        self.step_inputs = [(batch.ctrl, state.ctrl.numpy())]
        if model.neq > LINKAGE_EQUALITIES:
            self.step_inputs += [
                (batch.eq_active[:, LINKAGE_EQUALITIES:], state.locked.numpy()),
                (batch.expand("eq_data")[:, LINKAGE_EQUALITIES:, 0], state.latch.numpy()),
            ]

    def step(self) -> None:
        """Advance the moving worlds by one control step, and mark those that failed as `overflowed`."""
        self._load_placed_worlds()
        for engine_array, state_array in self.step_inputs:
            engine_array[:] = state_array
        # If a world fails, the others have still run, and `batch.status` says which one it was.
        with profiler_clock_stopped(), contextlib.suppress(SimulationError):
            self.batch.step(self.moving, self.substeps)
        with np.errstate(over="ignore"):  # a diverged world becomes infinite in float32, which the caller checks for
            for engine_array, state_array in self.outputs:
                np.copyto(state_array, engine_array, where=self.moving[:, None])
        warning_counts = self.batch.warning[..., 1]
        self.overflowed[:] = self.batch.status | warning_counts.any(axis=1)

    def save(self) -> np.ndarray:
        """Return a row for each world: MuJoCo's integration state, followed by its `tree_asleep`."""
        self._load_placed_worlds()
        batch = self.batch
        tree_asleep = np.full((batch.nsim, batch.model.ntree), FULLY_AWAKE)
        if batch.persistent:
            for world in range(batch.nsim):
                tree_asleep[world] = batch.get_data(world, self._scratch).tree_asleep
        return np.hstack([batch.state, tree_asleep])

    def can_restore(self, saved: np.ndarray) -> bool:
        """Return whether `save` could have returned this array."""
        batch = self.batch
        shape = (batch.nsim, batch.nstate + batch.model.ntree)
        return saved.shape == shape and is_valid_sleep_state(saved[:, batch.nstate :])

    def restore(self, saved: np.ndarray) -> None:
        """Take back what `save` returned."""
        integration_state, tree_asleep = np.hsplit(saved, [self.batch.nstate])
        restorer = self._sleep_restorer if self.batch.persistent else None  # first, since making it resets the batch
        self.batch.reset(stage=NO_STAGE)
        self.batch.state[:] = integration_state
        self.placed[:] = False
        if restorer:
            for world in np.flatnonzero((tree_asleep != FULLY_AWAKE).any(axis=1)).tolist():
                restorer.restore(world, tree_asleep[world])

    @functools.cached_property
    def _sleep_restorer(self) -> SleepRestorer:
        return SleepRestorer(self.batch)

    @functools.cached_property
    def _scratch(self) -> mujoco.MjData:
        return mujoco.MjData(self.batch.model)

    def _load_placed_worlds(self) -> None:
        """Reset the worlds whose `State` was set from outside, and copy that state into the engine."""
        if self.placed.any():
            self.batch.reset(self.placed, stage=NO_STAGE)
            for engine_array, state_array in self.reset_inputs:
                engine_array[self.placed] = state_array[self.placed]
            self.placed[:] = False
