"""A faster replacement for MuJoCo Warp's physics step under the `discrete` integrator, with the same result.

MuJoCo Warp can run a whole Newton solve of the constraints in one fused kernel, in which no world waits for another.
It declines to under the `discrete` integrator, whose inertia may have terms that the kernel cannot represent, and
launches eleven kernels for each iteration instead. But springs, dampers and servos on single joints only add to the
diagonal of the inertia matrix. The discrete problem is then an ordinary one with another matrix and another force, so
this module hands it to the fused solver as such.

One difference remains. The ordinary solver assumes that a contact's friction rows are `impratio` times as stiff as its
normal row, and `discrete` softens the normal row of a very stiff contact, such as a finger pad's. Multiplying the
friction rows by a factor s, with their weights divided by s² and their coefficients by s, restores that ratio and
leaves the problem as it was. Only their forces come out divided by s, and are multiplied back for the sensors.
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
"""The solver's tolerance is multiplied by this. It is relative to the trace of the inertia matrix, which the servos'
terms make up to twice as large."""
NEGLIGIBLE_SCALE = 1e-5
"""A contact is left alone if its factor s is this near to 1."""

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
    """Write the sum of three (worlds, nv) generalised forces to `total`."""
    world, dof = wp.tid()
    total[world, dof] = smooth[world, dof] + springs[world, dof] + servos[world, dof]


@wp.struct
class Contacts:
    """MuJoCo Warp's arrays of contacts, which all worlds share, and of each world's constraint rows."""

    count: wp.array[int]  # (1,): how many contacts there are now
    world: wp.array[int]  # (contacts,): the world that each is in
    dim: wp.array[int]  # (contacts,): its number of rows, of which the first is the normal and the others friction
    rows: wp.array2d[int]  # (contacts, dim): the indices of those rows, or -1 where there was no room for one
    friction: wp.array[Friction]  # (contacts,): its friction coefficients
    scale: wp.array[float]  # (contacts,): its factor s; this array is ours

    is_sparse: bool  # whether the Jacobian is stored sparsely
    jacobian: wp.array3d[float]  # (worlds, rows, nv), or if sparse (worlds, 1, entries)
    row_start: wp.array2d[int]  # (worlds, rows): if sparse, the first entry of each row
    row_length: wp.array2d[int]  # (worlds, rows): if sparse, its number of entries
    weight: wp.array2d[float]  # (worlds, rows): MuJoCo's `efc_D`, the stiffness of a row
    reference: wp.array2d[float]  # (worlds, rows): MuJoCo's `efc_aref`, the acceleration that a row aims at
    force: wp.array2d[float]  # (worlds, rows): what the solver finds


@wp.kernel
def scale_friction_rows(contacts: Contacts, impratio_invsqrt: wp.array[float]) -> None:
    """Find each contact's factor s, and scale its friction rows by it."""
    contact = wp.tid()
    contacts.scale[contact] = 1.0
    dim = contacts.dim[contact]
    if contact >= contacts.count[0] or dim < 2 or contacts.rows[contact, dim - 1] < 0:
        return  # the slot is unused, or the contact has no friction, or its rows did not fit
    world = contacts.world[contact]
    ratio = contacts.weight[world, contacts.rows[contact, 1]] / contacts.weight[world, contacts.rows[contact, 0]]
    scale = impratio_invsqrt[0] * wp.sqrt(ratio)
    if wp.abs(scale - 1.0) > NEGLIGIBLE_SCALE:
        contacts.scale[contact] = scale
        contacts.friction[contact] = contacts.friction[contact] / scale
        for i in range(1, dim):
            row = contacts.rows[contact, i]
            contacts.weight[world, row] = contacts.weight[world, row] / (scale * scale)
            contacts.reference[world, row] = contacts.reference[world, row] * scale
            if contacts.is_sparse:
                start = contacts.row_start[world, row]
                for entry in range(start, start + contacts.row_length[world, row]):
                    contacts.jacobian[world, 0, entry] = contacts.jacobian[world, 0, entry] * scale
            else:
                for dof in range(contacts.jacobian.shape[2]):
                    contacts.jacobian[world, row, dof] = contacts.jacobian[world, row, dof] * scale


@wp.kernel
def unscale_friction_forces(contacts: Contacts) -> None:
    """Turn the forces that the solver found for the scaled friction rows into the true ones."""
    contact = wp.tid()
    if contacts.scale[contact] != 1.0:
        for i in range(1, contacts.dim[contact]):
            world, row = contacts.world[contact], contacts.rows[contact, i]
            contacts.force[world, row] = contacts.force[world, row] * contacts.scale[contact]


class FusedStep:
    """A callable that does what `mjw.step(model, data)` does, for a model that `can_fuse` accepts.

    Build it while the data's device is Warp's current one.
    """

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
        # The fused solver also declines models with sleep. It can do without: a sleeping object has no force and no
        # constraint, so it stays still.
        ordinary = without_sleep(model)
        ordinary.opt.integrator, ordinary.opt.tolerance = mjw.IntegratorType.IMPLICITFAST, self.tolerance
        mjw.solve(ordinary, dataclasses.replace(data, M=data.qH, qfrc_smooth=self.force))

        launch_discrete_free_gyro(model, data, data.qacc, data.qacc, False)
        if not model.opt.disableflags & mjw.DisableBit.SENSOR:  # nothing else reads the forces of single rows
            wp.launch(unscale_friction_forces, data.naconmax, [self.contacts])
            mjw.sensor_acc(model, data)
        mjw.discrete(model, data)
