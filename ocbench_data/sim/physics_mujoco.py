"""Physics on the CPU, through `mujoco.batch.Batch`."""

import contextlib
import ctypes
import functools

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.sim.sleep import FULLY_AWAKE, SleepRestorer, is_valid
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State

WORLDS_PER_THREAD = 8
"""With fewer, waking a thread costs more than it saves."""
NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE
STOPPED_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))
"""A C function that returns a constant. Reading a real clock for MuJoCo's profiler costs a tenth of a step."""
BYTES_PER_MJDATA = 2**18
"""Beyond its arrays: the structure itself, and the part of its arena that a typical scene touches."""


def _keep_log_out_of_working_folder() -> None:
    """MuJoCo appends its warnings to MUJOCO_LOG.TXT, wherever the program runs. A file that the user chose stays."""
    config = mujoco.MjLogConfig.get()
    if config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()


_keep_log_out_of_working_folder()


class MujocoPhysics:
    """The engine keeps each world in float64; the `State` shows it in float32."""

    capturable = False

    @staticmethod
    def bytes_per_world(model: mujoco.MjModel, *, sleep: bool) -> int:
        """Return roughly how much memory a world takes. To sleep, each needs an `MjData` of its own."""
        row = 8 * mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
        return 2 * row + sleep * (mujoco.MjData(model).nbuffer + BYTES_PER_MJDATA)

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, sleep: bool, threaded: bool) -> None:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET  # a diverged world must be seen, not hidden
        if sleep:
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # little is awake, even in a large scene
        self.substeps = substeps
        threads = max(1, min(usable_cores(), len(state.qpos) // WORLDS_PER_THREAD)) if threaded else 1
        try:
            self.batch = batch = Batch(model, len(state.qpos), nthread=threads, persistent=sleep)
        except (MemoryError, ValueError, mujoco.FatalError) as error:  # a limit on address space counts whole arenas
            if "alloc" not in str(error).lower():
                raise
            raise UsageError(f"there is no memory for {len(state.qpos):,} worlds: ask for fewer") from error
        self.moving, self.placed, self.overflowed = state.moving.numpy(), state.placed.numpy(), state.overflowed.numpy()

        # Pairs of (the engine's array, ours).
        self.pose = [(batch.qpos, state.qpos.numpy()), (batch.qvel, state.qvel.numpy())]
        self.outputs = [*self.pose, (batch.sensordata, state.sensordata.numpy())]
        self.inputs = [(batch.ctrl, state.ctrl.numpy())]
        self.furniture = []
        if model.nmocap:
            self.furniture = [(batch.mocap_pos, state.mocap_pos.numpy()), (batch.mocap_quat, state.mocap_quat.numpy())]
        if model.neq > LINKAGE_EQUALITIES:
            self.inputs += [
                (batch.eq_active[:, LINKAGE_EQUALITIES:], state.locked.numpy()),
                (batch.expand("eq_data")[:, LINKAGE_EQUALITIES:, 0], state.latch.numpy()),
            ]

    def step(self) -> None:
        self._load_placed()
        for theirs, ours in self.inputs:
            theirs[:] = ours
        clock = mujoco.get_mjcb_time()
        mujoco.set_mjcb_time(STOPPED_CLOCK)
        with contextlib.suppress(SimulationError):  # the other worlds have run; `status` names those that have not
            self.batch.step(self.moving, self.substeps)
        mujoco.set_mjcb_time(clock)
        with np.errstate(over="ignore"):  # the rules notice a world that has diverged
            for theirs, ours in self.outputs:
                np.copyto(ours, theirs, where=self.moving[:, None])
        self.overflowed[:] = self.batch.status | self.batch.warning[..., 1].any(axis=1)

    def save(self) -> np.ndarray:
        """Return each world's integration state, followed by its `tree_asleep`."""
        self._load_placed()
        batch = self.batch
        tree_asleep = np.full((batch.nsim, batch.model.ntree), FULLY_AWAKE)
        if batch.persistent:
            for world in range(batch.nsim):
                tree_asleep[world] = batch.get_data(world, self._scratch).tree_asleep
        return np.hstack([batch.state, tree_asleep])

    def can_restore(self, memory: np.ndarray) -> bool:
        batch = self.batch
        return memory.shape == (batch.nsim, batch.nstate + batch.model.ntree) and is_valid(memory[:, batch.nstate :])

    def restore(self, memory: np.ndarray) -> None:
        rows, tree_asleep = np.hsplit(memory, [self.batch.nstate])
        restorer = self._sleep_restorer if self.batch.persistent else None
        self.batch.reset(stage=NO_STAGE)
        self.batch.state[:] = rows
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

    def _load_placed(self) -> None:
        if self.placed.any():
            self.batch.reset(self.placed, stage=NO_STAGE)
            for theirs, ours in self.pose + self.furniture:
                theirs[self.placed] = ours[self.placed]
            self.placed[:] = False
