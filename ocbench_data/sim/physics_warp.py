"""The `warp` back end: physics in float32 on MuJoCo Warp, for CUDA devices and Warp's CPU device."""

import functools

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

from ocbench_data.sim.fused_step import FusedStep, can_fuse, without_sleep
from ocbench_data.sim.sleep import FULLY_AWAKE, is_valid_sleep_state
from ocbench_data.sim.state import LINKAGE_EQUALITIES, State, field_types

wp.set_module_options({"enable_backward": False})

SOLVER_ITERATIONS = 16
"""The solver's limit in a physics step. Most take one or two, but with 8 one step in a thousand is far off."""
FATAL_OVERFLOWS = int(mjw.OverflowType.ALL & ~(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS))
"""The overflows that drop contacts or constraints. Running out of solver iterations only makes a step less exact."""
FULL_POOL_WORLDS = 8
"""All worlds share one pool of contacts. It has room for the worst case in so many worlds, plus half of the batch."""

EqualityData = wp.types.vector(mujoco.mjNEQDATA, wp.float32)


@wp.struct
class EngineArrays:
    """The arrays of MuJoCo Warp that are copied to or from the `State`, under their own names."""

    qpos: wp.array2d[float]  # (worlds, nq)
    qvel: wp.array2d[float]  # (worlds, nv)
    qacc_warmstart: wp.array2d[float]  # (worlds, nv): the last accelerations, from which the solver starts
    tree_asleep: wp.array2d[int]  # (worlds, trees): see `ocbench_data.sim.sleep`
    eq_active: wp.array2d[bool]  # (worlds, equalities): whether each equality constraint acts
    eq_data: wp.array2d[EqualityData]  # (worlds, equalities): for a lock, entry 0 is the joint position that it holds
    overflow: wp.array[int]  # (worlds,): bits of `mjw.OverflowType`, which stay set until we clear them


@wp.kernel
def load_worlds(state: State, engine: EngineArrays) -> None:
    """Copy each world into the engine. One that was set from outside also loses its warm start, and wakes up."""
    world = wp.tid()
    for i in range(state.qpos.shape[1]):
        engine.qpos[world, i] = state.qpos[world, i]
    for i in range(state.qvel.shape[1]):
        engine.qvel[world, i] = state.qvel[world, i]
    if state.placed[world]:
        for i in range(state.qvel.shape[1]):
            engine.qacc_warmstart[world, i] = 0.0
        for tree in range(engine.tree_asleep.shape[1]):
            engine.tree_asleep[world, tree] = FULLY_AWAKE
    for lock in range(state.locked.shape[1]):
        engine.eq_active[world, LINKAGE_EQUALITIES + lock] = state.locked[world, lock]
        engine.eq_data[world, LINKAGE_EQUALITIES + lock][0] = state.latch[world, lock]
    engine.overflow[world] = 0
    state.placed[world] = False


@wp.kernel
def unload_worlds(state: State, engine: EngineArrays) -> None:
    """Copy the moving worlds back from the engine. It has stepped the others too, and their results are dropped."""
    world = wp.tid()
    state.overflowed[world] = (engine.overflow[world] & FATAL_OVERFLOWS) != 0
    if state.moving[world]:
        for i in range(state.qpos.shape[1]):
            state.qpos[world, i] = engine.qpos[world, i]
        for i in range(state.qvel.shape[1]):
            state.qvel[world, i] = engine.qvel[world, i]


def _constraint_rows(model: mujoco.MjModel, contacts: int) -> int:
    """Return the most constraint rows in a world: three for each contact, and one for each degree of freedom."""
    return 3 * contacts + model.nv


class WarpPhysics:
    """A `Physics` on MuJoCo Warp. Build it, and call it, while the state's device is Warp's current one.

    Args:
        model: The compiled scene. Its options are changed.
        state: The worlds to simulate.
        substeps: The physics steps in a control step.
        contacts: The most contacts that one world may have.
        sleep: Whether the engine may skip objects at rest.
    """

    capturable = True

    @staticmethod
    def bytes_per_world(model: mujoco.MjModel, *, contacts: int) -> int:
        """Return roughly how much memory a world takes. Its constraint Jacobian and its contacts are most of it."""
        return 8 * _constraint_rows(model, contacts) * (model.nv + 16) + 512 * contacts + 256 * model.nbody

    def __init__(self, model: mujoco.MjModel, state: State, substeps: int, *, contacts: int, sleep: bool) -> None:
        worlds = len(state.qpos)
        model.opt.iterations = SOLVER_ITERATIONS
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD  # use the box collider, not the convex one
        if sleep:
            model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
        self.state, self.substeps, self.sleep = state, substeps, sleep
        self.model = mjw.put_model(model, batch_sizes={"eq_data": worlds})
        self.model.opt.warn_overflow = False
        pool = contacts * min(worlds, FULL_POOL_WORLDS + worlds // 2)
        self.data = mjw.make_data(model, nworld=worlds, naconmax=2 * pool, njmax=_constraint_rows(model, contacts))
        for name in ("ctrl", "mocap_pos", "mocap_quat", "sensordata"):  # these are shared, so they need no copying
            setattr(self.data, name, getattr(state, name))
        self.substep = (
            FusedStep(self.model, self.data) if can_fuse(model) else functools.partial(mjw.step, self.model, self.data)
        )
        self.engine = EngineArrays()
        for name in field_types(EngineArrays):
            setattr(self.engine, name, getattr(self.model if name == "eq_data" else self.data, name))

    def step(self) -> None:
        """Advance the moving worlds by one control step."""
        worlds, flags = len(self.state.qpos), self.model.opt.disableflags
        wp.launch(load_worlds, worlds, [self.state, self.engine])
        if self.sleep:
            self._update_sleeping_objects()
        for remaining in reversed(range(self.substeps)):  # only the last substep's sensors are read
            self.model.opt.disableflags = flags | mjw.DisableBit.SENSOR if remaining else flags
            self.substep()
        wp.launch(unload_worlds, worlds, [self.state, self.engine])

    def save(self) -> np.ndarray:
        """Return a row for each world: its `qacc_warmstart`, followed by its `tree_asleep`."""
        return np.hstack([self.data.qacc_warmstart.numpy(), self.data.tree_asleep.numpy()])

    def can_restore(self, saved: np.ndarray) -> bool:
        """Return whether `save` could have returned this array."""
        model = self.model
        return saved.shape == (self.data.nworld, model.nv + model.ntree) and is_valid_sleep_state(saved[:, model.nv :])

    def restore(self, saved: np.ndarray) -> None:
        """Take back what `save` returned."""
        accelerations, tree_asleep = np.hsplit(saved, [self.model.nv])
        self.data.qacc_warmstart.assign(accelerations.astype(np.float32))
        if self.sleep:
            self.data.tree_asleep.assign(tree_asleep.astype(np.int32))
            self.data.tree_awake.zero_()  # the next step finds that it is out of date, and derives it anew

    def _update_sleeping_objects(self) -> None:
        """Compute the poses and inertias of all bodies, so that a step depends on nothing but what `save` returns.

        A sleeping object would otherwise keep those from just before its last move, or from before a `restore`.
        """
        model = without_sleep(self.model)
        for compute in (mjw.kinematics, mjw.com_pos, mjw.crb):
            compute(model, self.data)
