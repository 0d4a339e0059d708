"""The empty scene: solver settings, the table, and the vocabulary that bodies are built from."""

import enum
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

Geom = mujoco.mjtGeom
Joint = mujoco.mjtJoint

COLLISION_GROUP = 3
"""Geom group of everything that collides. Cameras do not draw it."""
STIFF_SOLREF, STIFF_SOLIMP = (0.005, 1), (0.95, 0.99, 0.001, 0.5, 2)


class Layer(enum.IntFlag):
    """Collision classes. A shape belongs to some layers and says which ones it hits."""

    NONE = 0
    ARM = enum.auto()
    GRIPPER = enum.auto()
    PAD = enum.auto()
    LOOSE = enum.auto()
    """Free bodies: blocks, disks, the ball and the pins."""
    FOOT = enum.auto()
    """Shapes that only the table hits."""
    ROBOT = ARM | GRIPPER


def empty_scene(timestep: float) -> mujoco.MjSpec:
    """A table and nothing else."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.fusestatic = True
    spec.memory = 2**21  # per world; the default is sized for one large scene
    option = spec.option
    option.timestep = timestep
    option.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
    option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    option.impratio = 10
    option.tolerance = 1e-5
    add_shape(spec.worldbody, Geom.mjGEOM_PLANE, (1.6, 1.6, 0.1), hits=Layer.ROBOT | Layer.LOOSE | Layer.FOOT)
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
    """Add a collision shape. Sizes are MuJoCo's: half extents, or a radius and a half length."""
    return body.add_geom(
        type=kind,
        size=[*size, 0, 0][:3],
        contype=int(layer),
        conaffinity=int(hits),
        group=COLLISION_GROUP,
        **attributes,
    )


def set_inertia(body: mujoco.MjsBody, mass: float, centre: ArrayLike, diagonal: ArrayLike) -> None:
    """Give a body its own inertia, whatever shapes it carries."""
    body.mass, body.ipos, body.inertia = mass, np.asarray(centre), np.asarray(diagonal)
    body.explicitinertial = True


def add_constraint(
    spec: mujoco.MjSpec, kind: mujoco.mjtEq, first: str, second: str = "", *, data: Sequence[float] = ()
) -> None:
    """Add a stiff equality between two bodies or two joints, or one that holds a single joint still."""
    target = mujoco.mjtObj.mjOBJ_JOINT if kind == mujoco.mjtEq.mjEQ_JOINT else mujoco.mjtObj.mjOBJ_BODY
    equality = spec.add_equality(
        type=kind, objtype=target, name1=first, name2=second, solref=STIFF_SOLREF, solimp=STIFF_SOLIMP
    )
    equality.data[:] = 0
    equality.data[: len(data)] = data
