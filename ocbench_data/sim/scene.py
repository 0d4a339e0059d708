"""The MuJoCo scene that every task starts from, and the helpers that add collision shapes and constraints to it."""

import enum
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

Geom = mujoco.mjtGeom
Joint = mujoco.mjtJoint

COLLISION_GROUP = 3
"""The geom group of every shape that collides. Cameras do not draw this group."""
STIFF_SOLREF, STIFF_SOLIMP = (0.005, 1), (0.95, 0.99, 0.001, 0.5, 2)
"""MuJoCo's solver parameters for constraints that should hardly give, such as the gripper's linkage.

`solref` is the time constant [s] and damping ratio with which a violation is corrected. `solimp` is the constraint's
strength, from 0 to 1, at no violation and at a violation of its third entry [m or rad], then the midpoint and power of
the curve between the two.
"""
TABLE_HALF_WIDTH = 1.6
"""Half the side of the table as it is drawn [m]. It collides as an endless plane at z = 0."""
ARENA_BYTES = 2**21
"""MuJoCo's working memory for each world. Its default is sized for one large scene, not for thousands of small ones."""


class Layer(enum.IntFlag):
    """Classes of collision shapes.

    Each shape belongs to some layers, and names the layers that it `hits`. Two shapes collide if one of them hits a
    layer that the other belongs to.
    """

    NONE = 0
    ARM = enum.auto()
    GRIPPER = enum.auto()
    PAD = enum.auto()
    """The fingers' pads, which are also in `GRIPPER`."""
    LOOSE = enum.auto()
    """Free bodies: blocks, disks, the ball and the pins."""
    FOOT = enum.auto()
    """Shapes that collide with the table and nothing else, such as the housing of the arm's elbow."""
    ROBOT = ARM | GRIPPER


def empty_scene(timestep: float) -> mujoco.MjSpec:
    """Return a scene with the table and the solver's settings, for a physics step of `timestep` seconds."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.fusestatic = True
    spec.memory = ARENA_BYTES
    option = spec.option
    option.timestep = timestep
    # This integrator treats stiff servos and contacts implicitly, which allows a longer step than the benchmark's 2 ms.
    option.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
    option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    option.impratio = 10  # as in the benchmark: friction is stiffer than the normal force, so grasps do not creep
    option.tolerance = 1e-5  # the solver's, as on the benchmark's GPU back end
    size = (TABLE_HALF_WIDTH, TABLE_HALF_WIDTH, 0.1)  # a plane's third size only spaces MuJoCo's drawn grid
    add_shape(spec.worldbody, Geom.mjGEOM_PLANE, size, hits=Layer.ROBOT | Layer.LOOSE | Layer.FOOT)
    return spec


def add_shape(
    body: mujoco.MjsBody,
    kind: mujoco.mjtGeom,
    size: Sequence[float],
    *,
    layer: Layer = Layer.NONE,
    hits: Layer = Layer.NONE,
    **attributes: Any,
) -> mujoco.MjsGeom:
    """Add a collision shape to a body, and return it.

    Args:
        body: The body that carries it.
        kind: Its type, such as `Geom.mjGEOM_BOX`.
        size: MuJoCo's sizes for that type: half extents, or a radius and a half length [m].
        layer: The layers that it belongs to.
        hits: The layers that it collides with.
        **attributes: Other attributes of a MuJoCo geom, such as `pos` or `friction`.
    """
    return body.add_geom(
        type=kind,
        size=[*size, 0, 0][:3],
        contype=int(layer),
        conaffinity=int(hits),
        group=COLLISION_GROUP,
        **attributes,
    )


def set_inertia(body: mujoco.MjsBody, mass: float, centre: ArrayLike, diagonal: ArrayLike) -> None:
    """Set a body's mass [kg], centre of mass [m] and moments of inertia [kg m²], whatever shapes it carries."""
    body.mass, body.ipos, body.inertia = mass, np.asarray(centre), np.asarray(diagonal)
    body.explicitinertial = True


def add_constraint(
    spec: mujoco.MjSpec, kind: mujoco.mjtEq, first: str, second: str = "", *, data: Sequence[float] = ()
) -> None:
    """Add a stiff equality constraint.

    Args:
        spec: The scene.
        kind: `mjEQ_JOINT` ties joints together. The other kinds tie bodies.
        first: The name of a joint or body.
        second: The name of the other. Without it, a joint is held still.
        data: The first entries of MuJoCo's `eq_data`. The others are 0.
    """
    target = mujoco.mjtObj.mjOBJ_JOINT if kind == mujoco.mjtEq.mjEQ_JOINT else mujoco.mjtObj.mjOBJ_BODY
    equality = spec.add_equality(
        type=kind, objtype=target, name1=first, name2=second, solref=STIFF_SOLREF, solimp=STIFF_SOLIMP
    )
    equality.data[:] = 0
    equality.data[: len(data)] = data
