"""Physics on MuJoCo Warp, for CUDA devices and Warp's CPU device."""

import functools

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.sim.fused_step import FusedStep, can_fuse, without_sleep
from ocbench_data.sim.sleep import FULLY_AWAKE, is_valid
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State, field_types

wp.set_module_options({"enable_backward": False})

SOLVER_ITERATIONS = 16
"""The most for a substep. Most take one or two, but with a limit of 8 about one step in a thousand is far off."""
LOST_WORK = int(mjw.OverflowType.ALL & ~(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS))
"""Overflows that drop contacts or constraints. Running out of solver iterations only leaves a step less polished."""

EqualityData = wp.types.vector(mujoco.mjNEQDATA, wp.float32)


@wp.struct
class Engine:
    """The arrays of MuJoCo Warp that the two kernels below touch."""

    qpos: wp.array2d[float]
    qvel: wp.array2d[float]
    qacc_warmstart: wp.array2d[float]
    tree_asleep: wp.array2d[int]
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
        for i in range(state.qvel.shape[1]):
            engine.qacc_warmstart[w, i] = 0.0
        for tree in range(engine.tree_asleep.shape[1]):
            engine.tree_asleep[w, tree] = FULLY_AWAKE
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

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, contacts: int, sleep: bool) -> None:
        """`contacts` is the most that one world may have."""
        worlds = len(state.qpos)
        model.opt.iterations = SOLVER_ITERATIONS
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD  # the box collider, not the convex one
        if sleep:
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
        self.state, self.substeps, self.sleep = state, substeps, sleep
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
        if self.sleep:
            self._update_sleeping_objects()
        for remaining in reversed(range(self.substeps)):  # only the last substep's sensors are read
            self.model.opt.disableflags = flags | mjw.DisableBit.SENSOR if remaining else flags
            self.substep()
        wp.launch(unload_worlds, worlds, [self.state, self.engine])

    def save(self) -> np.ndarray:
        """Return each world's last accelerations, from which the solver starts, followed by its `tree_asleep`."""
        return np.hstack([self.data.qacc_warmstart.numpy(), self.data.tree_asleep.numpy()])

    def can_restore(self, memory: np.ndarray) -> bool:
        model = self.model
        return memory.shape == (self.data.nworld, model.nv + model.ntree) and is_valid(memory[:, model.nv :])

    def restore(self, memory: np.ndarray) -> None:
        accelerations, tree_asleep = np.hsplit(memory, [self.model.nv])
        self.data.qacc_warmstart.assign(accelerations.astype(np.float32))
        if self.sleep:
            self.data.tree_asleep.assign(tree_asleep.astype(np.int32))
            self.data.tree_awake.zero_()  # the next step finds that it is out of date, and derives it anew

    def _update_sleeping_objects(self) -> None:
        """Compute the poses and inertias of all bodies, so that a step depends on nothing but what `save` returns.

        A sleeping object would otherwise keep those from just before its last move, or from before a `restore`.
        """
        model = without_sleep(self.model)
        for stage in (mjw.kinematics, mjw.com_pos, mjw.crb):
            stage(model, self.data)
