"""Listing every pair of shapes that may collide, so that MuJoCo need not search for them at each physics step.

The contacts stay the same to the last bit. In a small scene, going through the list is quicker than the search.
"""

import itertools
from typing import Any

import mujoco
import numpy as np

MAX_PAIRS = 320
"""With more pairs than this, MuJoCo's search is faster than the list."""


def list_pairs(spec: mujoco.MjSpec) -> None:
    """Replace a scene's collision layers by explicit contact pairs, in place.

    A scene keeps its layers if it would need too many pairs, or already has pairs or exclusions of its own.
    """
    for index, geom in enumerate(spec.geoms):
        geom.name = geom.name or f"shape_{index}"  # a pair refers to its shapes by name
    model = spec.copy().compile()
    geoms = map(model.geom, range(model.ngeom))
    pairs = [pair for pair in itertools.combinations(geoms, 2) if _may_collide(model, *pair)]
    if len(pairs) > MAX_PAIRS or model.npair or model.nexclude:
        return
    for first, second in pairs:
        # By MuJoCo's own rule, the shape of higher priority gives a contact its parameters, and equals are mixed.
        deciding = [geom for geom in (first, second) if geom.priority == max(first.priority, second.priority)]
        slide, spin, roll = np.max([geom.friction for geom in deciding], axis=0)
        spec.add_pair(
            geomname1=first.name,
            geomname2=second.name,
            condim=max(geom.condim[0] for geom in deciding),
            friction=[slide, slide, spin, roll, roll],
            solref=np.mean([geom.solref for geom in deciding], axis=0),
            solimp=np.mean([geom.solimp for geom in deciding], axis=0),
        )
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0


def _may_collide(model: mujoco.MjModel, first: Any, second: Any) -> bool:
    """Return whether MuJoCo would test two shapes against each other.

    It does if their layers match, unless they are on one rigid body, or on a moving body and its child.
    """
    if not (first.contype & second.conaffinity or second.contype & first.conaffinity):
        return False
    inner, outer = sorted(model.body_weldid[geom.bodyid[0]] for geom in (first, second))
    is_world = inner == 0
    return inner != outer and (is_world or inner != model.body_weldid[model.body_parentid[outer]])
