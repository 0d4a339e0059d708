"""Press a button with the shut fingertips."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, drift, jitter, lean, make_subtask, sometimes, vary
from ocbench_data.demos.plan import PASS, SHUT, STOP, WAIT, begin_plan, go, retreat
from ocbench_data.demos.resuming import resume_approach
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, downward_rotation, interpolate_rotation, lifted, yaw_of
from ocbench_data.sim.rng import bernoulli, random_sign
from ocbench_data.sim.state import gripper_closure


def button_target(subtask: np.void) -> dict[str, object]:
    return {
        "button": subtask["item"],
        "button_state": int(subtask["details"][0]),
        "button_top_pos": subtask["position"],
    }


@wp.func
def flip(ctx: wp.ref[DemonstratorContext], kind: int, button: int, top: wp.vec3) -> Subtask:
    """The subtask of changing a button's state."""
    subtask = make_subtask(kind, button, top, 0.0)
    subtask.details[0] = float(1 - ctx.state.button_states[ctx.w, button])
    return subtask


@wp.func
def is_flipped(ctx: wp.ref[DemonstratorContext]) -> bool:
    return ctx.state.button_states[ctx.w, ctx.memory.subtask.item] == int(ctx.memory.subtask.details[0])


@wp.func
def press(ctx: wp.ref[DemonstratorContext], resting_closure: float) -> None:
    """Press the subtask's button. Between presses the jaws are at `resting_closure`."""
    top = ctx.memory.subtask.position
    aim = top + drift(ctx, 0.0015)
    yaw = jitter(ctx, 0.08)
    if sometimes(ctx, 0.3):
        yaw += random_sign(ctx.rng) * wp.half_pi
    tilt = lean(ctx, 0.015)
    rotation = downward_rotation(yaw, tilt)
    above = lifted(aim, vary(ctx, 0.05, 0.08))

    begin_plan(ctx, resting_closure)
    if bernoulli(ctx.rng, 0.5 * wp.min(ctx.params.variety, 1.0)):
        share = vary(ctx, 0.35, 0.65)
        detour = wp.lerp(ctx.gripper.p, above, share) + drift(ctx, 0.015)
        detour = at_height(detour, wp.max(detour[2], aim[2] + vary(ctx, 0.08, 0.12)))
        turning = downward_rotation(
            yaw_of(interpolate_rotation(ctx.gripper.q, rotation, share)), tilt * share + lean(ctx, 0.02)
        )
        go(ctx, 0.5, detour, turning, resting_closure, PASS)
    hover = go(ctx, 0.5 + 4.0 * wp.length(above - ctx.gripper.p), above, rotation, SHUT, WAIT | STOP)
    bottom = lifted(aim, -vary(ctx, 0.024, 0.026))
    push = go(ctx, vary(ctx, 0.7, 0.9), bottom, downward_rotation(yaw + jitter(ctx, 0.01), tilt), SHUT, STOP)
    risen = downward_rotation(yaw + jitter(ctx, 0.015), 0.7 * tilt + lean(ctx, 0.01))
    go(ctx, vary(ctx, 0.7, 0.9), above + drift(ctx, 0.001), risen, SHUT, STOP)
    retreat(ctx, vary(ctx, 1.1, 1.4), resting_closure, 0.1)

    if ctx.params.resuming:
        ready = gripper_closure(ctx.state, ctx.w) > 0.9 and not contains(
            ctx.state.marks[ctx.w], ctx.memory.subtask.item
        )
        resume_approach(
            ctx, wp.vec3i(hover, push, wp.where(ready, push, hover)), lifted(top, -0.025), ready, 0.008, top[2] + 0.035
        )
