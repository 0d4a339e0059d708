"""MuJoCo Warp's step for the `discrete` integrator, with its constraints solved by the fused Newton solver.

MuJoCo Warp can run a whole Newton solve in one kernel, in which no world waits for another. It declines to under the
`discrete` integrator, whose inertia may have terms that the kernel cannot represent, and launches eleven kernels for
each iteration instead. But springs, dampers and servos on single joints only add to the diagonal of the inertia
matrix. The discrete problem is then an ordinary one with another matrix and another force, and is posed here as such.

One difference remains. The ordinary solver assumes that a contact's friction rows are `impratio` times as stiff as its
normal row, and `discrete` softens the normal row of a very stiff contact, such as a pad's. Multiplying the friction
rows by a factor s, with their weights divided by s² and their coefficients by s, restores that ratio and leaves the
problem as it was. Only their forces come out divided by s.
"""

import copy
import dataclasses

import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp
from mujoco_warp._src.forward import launch_discrete_free_gyro, needs_eq_com_vel

wp.set_module_options({"enable_backward": False})

TOLERANCE_FACTOR = 0.5
"""The solver measures its progress against the trace of its matrix, which the servos make up to twice as large."""

Friction = wp.types.vector(5, wp.float32)


def can_fuse(model: mujoco.MjModel) -> bool:
    """Return whether the integrator is `discrete` with elliptic cones, and each implicit force acts on one joint."""
    if model.ntendon or model.nflex or (model.actuator_trntype != mujoco.mjtTrn.mjTRN_JOINT).any():
        return False
    one_axis = [int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)]
    return bool(
        model.opt.integrator == mujoco.mjtIntegrator.mjINT_DISCRETE
        and model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
        and np.isin(model.jnt_type[model.actuator_trnid[:, 0]], one_axis).all()
    )


def without_sleep(model: mjw.Model) -> mjw.Model:
    """Return a model that shares this one's arrays, has options of its own, and treats every object as awake."""
    awake = copy.copy(model)
    awake.opt = copy.copy(model.opt)
    awake.opt.enableflags &= ~mjw.EnableBit.SLEEP
    return awake


@wp.kernel
def add_forces(
    smooth: wp.array2d[float], springs: wp.array2d[float], servos: wp.array2d[float], total: wp.array2d[float]
) -> None:
    w, dof = wp.tid()
    total[w, dof] = smooth[w, dof] + springs[w, dof] + servos[w, dof]


@wp.struct
class Contacts:
    """MuJoCo Warp's arrays of the contacts of all worlds, and of each world's constraint rows."""

    count: wp.array[int]
    world: wp.array[int]
    dim: wp.array[int]
    rows: wp.array2d[int]
    friction: wp.array[Friction]
    scale: wp.array[float]  # ours: the factor s

    is_sparse: bool
    jacobian: wp.array3d[float]  # (world, row, dof), or if sparse (world, 0, entry)
    row_start: wp.array2d[int]
    row_length: wp.array2d[int]
    weight: wp.array2d[float]
    reference: wp.array2d[float]
    force: wp.array2d[float]


@wp.kernel
def scale_friction_rows(contacts: Contacts, impratio_invsqrt: wp.array[float]) -> None:
    c = wp.tid()
    contacts.scale[c] = 1.0
    if c >= contacts.count[0] or contacts.dim[c] < 2 or contacts.rows[c, contacts.dim[c] - 1] < 0:
        return
    w = contacts.world[c]
    ratio = contacts.weight[w, contacts.rows[c, 1]] / contacts.weight[w, contacts.rows[c, 0]]
    scale = impratio_invsqrt[0] * wp.sqrt(ratio)
    if wp.abs(scale - 1.0) > 1e-5:
        contacts.scale[c] = scale
        contacts.friction[c] = contacts.friction[c] / scale
        for i in range(1, contacts.dim[c]):
            row = contacts.rows[c, i]
            contacts.weight[w, row] = contacts.weight[w, row] / (scale * scale)
            contacts.reference[w, row] = contacts.reference[w, row] * scale
            if contacts.is_sparse:
                start = contacts.row_start[w, row]
                for entry in range(start, start + contacts.row_length[w, row]):
                    contacts.jacobian[w, 0, entry] = contacts.jacobian[w, 0, entry] * scale
            else:
                for dof in range(contacts.jacobian.shape[2]):
                    contacts.jacobian[w, row, dof] = contacts.jacobian[w, row, dof] * scale


@wp.kernel
def unscale_friction_forces(contacts: Contacts) -> None:
    c = wp.tid()
    if contacts.scale[c] != 1.0:
        for i in range(1, contacts.dim[c]):
            w, row = contacts.world[c], contacts.rows[c, i]
            contacts.force[w, row] = contacts.force[w, row] * contacts.scale[c]


class FusedStep:
    """Does what `mjw.step(model, data)` does, for a model that `can_fuse`. Build it with the data's device current."""

    def __init__(self, model: mjw.Model, data: mjw.Data) -> None:
        self.model, self.data = model, data
        self.force = wp.zeros_like(data.qfrc_smooth)
        self.tolerance = wp.array(TOLERANCE_FACTOR * model.opt.tolerance.numpy(), dtype=float)
        self.contacts = contacts = Contacts()
        contacts.count, contacts.world, contacts.dim = data.nacon, data.contact.worldid, data.contact.dim
        contacts.rows, contacts.friction = data.contact.efc_address, data.contact.friction
        contacts.scale, contacts.is_sparse = wp.zeros(data.naconmax), model.is_sparse
        contacts.jacobian, contacts.row_start, contacts.row_length = data.efc.J, data.efc.J_rowadr, data.efc.J_rownnz
        contacts.weight, contacts.reference, contacts.force = data.efc.D, data.efc.aref, data.efc.force

    def __call__(self) -> None:
        model, data = self.model, self.data
        can_sleep = model.opt.enableflags & mjw.EnableBit.SLEEP
        mjw.fwd_position(model, data, factorize=False)
        mjw.sensor_pos(model, data)
        mjw.fwd_velocity(model, data, skip_com_vel=needs_eq_com_vel(model) and not can_sleep)
        mjw.sensor_vel(model, data)
        mjw.fwd_actuation(model, data)
        mjw.fwd_acceleration(model, data)

        # `efm_c` and `efm_ca` are how the forces of springs and servos change over the step. `qH` is the new matrix.
        wp.launch(add_forces, self.force.shape, [data.qfrc_smooth, data.efm_c, data.efm_ca, self.force])
        wp.launch(scale_friction_rows, data.naconmax, [self.contacts, model.opt.impratio_invsqrt])
        # The fused solver declines sleep too. But a sleeping object has no force and no constraint, so it stays still.
        ordinary = without_sleep(model)
        ordinary.opt.integrator, ordinary.opt.tolerance = mjw.IntegratorType.IMPLICITFAST, self.tolerance
        mjw.solve(ordinary, dataclasses.replace(data, M=data.qH, qfrc_smooth=self.force))

        launch_discrete_free_gyro(model, data, data.qacc, data.qacc, False)
        if not model.opt.disableflags & mjw.DisableBit.SENSOR:  # nothing else reads the forces of single rows
            wp.launch(unscale_friction_forces, data.naconmax, [self.contacts])
            mjw.sensor_acc(model, data)
        mjw.discrete(model, data)
