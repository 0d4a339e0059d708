"""Listing every pair of shapes that may touch, so that MuJoCo need not search for them at each step.

The contacts are the same to the last bit. In a small scene the list is shorter work than the search.
"""

import itertools
from typing import Any

import mujoco
import numpy as np

MOST_PAIRS = 320
"""With more, the search is faster."""


def list_pairs(spec: mujoco.MjSpec) -> None:
    """Turn a small scene's collision layers into explicit pairs. A large one is left as it is."""
    for index, shape in enumerate(spec.geoms):
        shape.name = shape.name or f"shape_{index}"
    model = spec.copy().compile()
    shapes = map(model.geom, range(model.ngeom))
    pairs = [pair for pair in itertools.combinations(shapes, 2) if _may_touch(model, *pair)]
    if len(pairs) > MOST_PAIRS or model.npair or model.nexclude:
        return
    for first, second in pairs:
        # MuJoCo's own rule: the higher priority decides, and equals are mixed.
        deciding = [shape for shape in (first, second) if shape.priority == max(first.priority, second.priority)]
        slide, spin, roll = np.max([shape.friction for shape in deciding], axis=0)
        spec.add_pair(
            geomname1=first.name,
            geomname2=second.name,
            condim=max(shape.condim[0] for shape in deciding),
            friction=[slide, slide, spin, roll, roll],
            solref=np.mean([shape.solref for shape in deciding], axis=0),
            solimp=np.mean([shape.solimp for shape in deciding], axis=0),
        )
    for shape in spec.geoms:
        shape.contype = shape.conaffinity = 0


def _may_touch(model: mujoco.MjModel, first: Any, second: Any) -> bool:
    """Whether their layers say so, and they are not on one rigid body or on the two sides of a joint."""
    if not (first.contype & second.conaffinity or second.contype & first.conaffinity):
        return False
    inner, outer = sorted(model.body_weldid[shape.bodyid[0]] for shape in (first, second))
    return inner != outer and (inner == 0 or inner != model.body_weldid[model.body_parentid[outer]])
