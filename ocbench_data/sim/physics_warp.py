"""Physics on MuJoCo Warp, for CUDA devices and Warp's CPU device."""

import functools

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.sim.fused_step import FusedStep, can_fuse
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State, field_types

wp.set_module_options({"enable_backward": False})

SOLVER_ITERATIONS = 8
"""A batch iterates until its last world is done. Under 0.5% of substeps want more, and the benchmark allows 6."""
LOST_WORK = int(mjw.OverflowType.ALL & ~(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS))
"""Overflows that drop contacts or constraints. Running out of solver iterations only leaves a step less polished."""

EqualityData = wp.types.vector(mujoco.mjNEQDATA, wp.float32)


@wp.struct
class Engine:
    """The arrays of MuJoCo Warp that the two kernels below touch."""

    qpos: wp.array2d[float]
    qvel: wp.array2d[float]
    qacc_warmstart: wp.array2d[float]
    eq_active: wp.array2d[bool]
    eq_data: wp.array2d[EqualityData]
    overflow: wp.array[int]


@wp.kernel
def load_worlds(state: State, engine: Engine) -> None:
    w = wp.tid()
    for i in range(state.qpos.shape[1]):
        engine.qpos[w, i] = state.qpos[w, i]
    for i in range(state.qvel.shape[1]):
        engine.qvel[w, i] = state.qvel[w, i]
        if state.placed[w]:
            engine.qacc_warmstart[w, i] = 0.0
    for lock in range(state.locked.shape[1]):
        engine.eq_active[w, LINKAGE_EQUALITIES + lock] = state.locked[w, lock]
        engine.eq_data[w, LINKAGE_EQUALITIES + lock][0] = state.latch[w, lock]
    engine.overflow[w] = 0
    state.placed[w] = False


@wp.kernel
def unload_worlds(state: State, engine: Engine) -> None:
    """The engine steps every world. Those that were not asked to move keep their old state."""
    w = wp.tid()
    state.overflowed[w] = (engine.overflow[w] & LOST_WORK) != 0
    if state.moving[w]:
        for i in range(state.qpos.shape[1]):
            state.qpos[w, i] = engine.qpos[w, i]
        for i in range(state.qvel.shape[1]):
            state.qvel[w, i] = engine.qvel[w, i]


def _constraint_rows(model: mujoco.MjModel, contacts: int) -> int:
    return 3 * contacts + model.nv


class WarpPhysics:
    """Build it, and call it, with the state's device current."""

    capturable = True

    @staticmethod
    def bytes_per_world(model: mujoco.MjModel, *, contacts: int) -> int:
        """Return roughly how much memory a world takes. Its constraint Jacobian and its contacts are most of it."""
        return 8 * _constraint_rows(model, contacts) * (model.nv + 16) + 512 * contacts + 256 * model.nbody

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, contacts: int) -> None:
        """`contacts` is the most that one world may have."""
        worlds = len(state.qpos)
        model.opt.iterations = SOLVER_ITERATIONS
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD  # the box collider, not the convex one
        self.state, self.substeps = state, substeps
        self.model = mjw.put_model(model, batch_sizes={"eq_data": worlds})
        self.model.opt.warn_overflow = False
        # Contacts share one pool, so a large batch needs room for the mean and a small one for the worst.
        pool = contacts * min(worlds, 8 + worlds // 2)
        self.data = mjw.make_data(model, nworld=worlds, naconmax=2 * pool, njmax=_constraint_rows(model, contacts))
        for name in ("ctrl", "mocap_pos", "mocap_quat", "sensordata"):
            setattr(self.data, name, getattr(state, name))
        self.substep = (
            FusedStep(self.model, self.data) if can_fuse(model) else functools.partial(mjw.step, self.model, self.data)
        )
        self.engine = Engine()
        for name in field_types(Engine):
            setattr(self.engine, name, getattr(self.model if name == "eq_data" else self.data, name))

    def step(self) -> None:
        worlds, flags = len(self.state.qpos), self.model.opt.disableflags
        wp.launch(load_worlds, worlds, [self.state, self.engine])
        for remaining in reversed(range(self.substeps)):  # only the last substep's sensors are read
            self.model.opt.disableflags = flags | mjw.DisableBit.SENSOR if remaining else flags
            self.substep()
        wp.launch(unload_worlds, worlds, [self.state, self.engine])

    def save(self) -> np.ndarray:
        return self.data.qacc_warmstart.numpy().copy()

    def can_restore(self, memory: np.ndarray) -> bool:
        return memory.shape == self.data.qacc_warmstart.shape

    def restore(self, memory: np.ndarray) -> None:
        self.data.qacc_warmstart.assign(memory)
