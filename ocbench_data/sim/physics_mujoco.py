"""Physics on the CPU, through `mujoco.batch.Batch`."""

import contextlib
import ctypes

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from ocbench_data.machine import usable_cores
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State

WORLDS_PER_THREAD = 8
"""With fewer, waking a thread costs more than it saves."""
NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE
STOPPED_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))
"""A C function that returns a constant. Reading a real clock for MuJoCo's profiler costs a tenth of a step."""


class MujocoPhysics:
    """The engine keeps each world in float64; the `State` shows it in float32."""

    capturable = False

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, sleep: bool, threaded: bool) -> None:
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET  # a diverged world must be seen, not hidden
        if sleep:
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
            model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # little is awake, even in a large scene
        self.substeps = substeps
        threads = max(1, min(usable_cores(), len(state.qpos) // WORLDS_PER_THREAD)) if threaded else 1
        self.batch = batch = Batch(model, len(state.qpos), nthread=threads, persistent=sleep)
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
        self._load_placed()
        return self.batch.state.copy()

    def restore(self, memory: np.ndarray) -> None:
        self.batch.reset(stage=NO_STAGE)
        self.batch.state[:] = memory
        self.placed[:] = False

    def _load_placed(self) -> None:
        if self.placed.any():
            self.batch.reset(self.placed, stage=NO_STAGE)
            for theirs, ours in self.pose + self.furniture:
                theirs[self.placed] = ours[self.placed]
            self.placed[:] = False
