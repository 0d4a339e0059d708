"""Warp functions that tell from the state what the gripper is holding.

`ctx` is one demonstrator's view of its world: `ctx.w` is the world's index, `ctx.gripper.p` is the point between the
fingertips [m], and `ctx.task.size` is the number of blocks or disks.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.sim.geometry import horizontal_distance
from ocbench_data.sim.state import body_position, gripper_closure

MAX_HEIGHT_DIFFERENCE = 0.045
"""How far above or below the gripper's pinch point the centre of a held object may be [m]."""
GRIPPING_TOUCH = 0.45
"""The force on a pad, scaled from 0 to 1, above which an object is squeezed. Pressing on each other, pads read 0.35."""
EMPTY_CLOSURE = 0.93
"""The closure, from 0 to 1, beyond which there is no room for an object between the jaws."""
OPEN_CLOSURE = 0.3
"""The closure below which the jaws count as open."""


@wp.func
def jaws_are_open(ctx: wp.ref[DemonstratorContext]) -> bool:
    """Return whether the jaws are open enough to come down round an object."""
    return gripper_closure(ctx.state, ctx.w) < OPEN_CLOSURE


@wp.func
def is_gripping(ctx: wp.ref[DemonstratorContext], centre: wp.vec3, radius: float) -> bool:
    """Return whether the jaws are squeezing something, within the horizontal distance `radius` of `centre` [m]."""
    pinch = ctx.gripper.p
    near = horizontal_distance(pinch, centre) < radius and wp.abs(pinch[2] - centre[2]) < MAX_HEIGHT_DIFFERENCE
    return near and ctx.state.touch[ctx.w] > GRIPPING_TOUCH and gripper_closure(ctx.state, ctx.w) < EMPTY_CLOSURE


@wp.func
def held_body(ctx: wp.ref[DemonstratorContext], radius: float) -> int:
    """Return the index of the block or disk in the gripper, or -1. Of several, the nearest in height counts."""
    held = int(-1)
    least = float(wp.inf)
    for body in range(ctx.task.size):
        centre = body_position(ctx.state, ctx.w, body)
        height_difference = wp.abs(centre[2] - ctx.gripper.p[2])
        if is_gripping(ctx, centre, radius) and height_difference < least:
            held = body
            least = height_difference
    return held
