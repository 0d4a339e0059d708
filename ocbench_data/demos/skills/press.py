"""Press a button with the shut fingertips."""

import numpy as np
import warp as wp

from ocbench_data.demos.actor import Actor, Subtask, drift, jitter, lean, make_subtask, sometimes, vary
from ocbench_data.demos.plan import PASS, SHUT, STOP, WAIT, begin_plan, go, retreat
from ocbench_data.demos.resuming import resume_approach
from ocbench_data.sim.geometry import at_height, blended, downwards, lifted, yaw_of
from ocbench_data.sim.rng import chance, either_sign, has
from ocbench_data.sim.state import closure


def button_target(subtask: np.void) -> dict[str, object]:
    return {
        "button": subtask["item"],
        "button_state": int(subtask["details"][0]),
        "button_top_pos": subtask["position"],
    }


@wp.func
def flip(me: wp.ref[Actor], kind: int, button: int, top: wp.vec3) -> Subtask:
    """The subtask of changing a button's state."""
    subtask = make_subtask(kind, button, top, 0.0)
    subtask.details[0] = float(1 - me.state.button_states[me.w, button])
    return subtask


@wp.func
def is_flipped(me: wp.ref[Actor]) -> bool:
    return me.state.button_states[me.w, me.mind.subtask.item] == int(me.mind.subtask.details[0])


@wp.func
def press(me: wp.ref[Actor], resting_closure: float) -> None:
    """Press the subtask's button. Between presses the jaws are at `resting_closure`."""
    top = me.mind.subtask.position
    aim = top + drift(me, 0.0015)
    yaw = jitter(me, 0.08)
    if sometimes(me, 0.3):
        yaw += either_sign(me.rng) * wp.half_pi
    tilt = lean(me, 0.015)
    rotation = downwards(yaw, tilt)
    above = lifted(aim, vary(me, 0.05, 0.08))

    begin_plan(me, resting_closure)
    if chance(me.rng, 0.5 * wp.min(me.manner.variety, 1.0)):
        share = vary(me, 0.35, 0.65)
        detour = wp.lerp(me.gripper.p, above, share) + drift(me, 0.015)
        detour = at_height(detour, wp.max(detour[2], aim[2] + vary(me, 0.08, 0.12)))
        turning = downwards(yaw_of(blended(me.gripper.q, rotation, share)), tilt * share + lean(me, 0.02))
        go(me, 0.5, detour, turning, resting_closure, PASS)
    hover = go(me, 0.5 + 4.0 * wp.length(above - me.gripper.p), above, rotation, SHUT, WAIT | STOP)
    bottom = lifted(aim, -vary(me, 0.024, 0.026))
    push = go(me, vary(me, 0.7, 0.9), bottom, downwards(yaw + jitter(me, 0.01), tilt), SHUT, STOP)
    risen = downwards(yaw + jitter(me, 0.015), 0.7 * tilt + lean(me, 0.01))
    go(me, vary(me, 0.7, 0.9), above + drift(me, 0.001), risen, SHUT, STOP)
    retreat(me, vary(me, 1.1, 1.4), resting_closure, 0.1)

    if me.manner.resuming:
        ready = closure(me.state, me.w) > 0.9 and not has(me.state.marks[me.w], me.mind.subtask.item)
        resume_approach(
            me, wp.vec3i(hover, push, wp.where(ready, push, hover)), lifted(top, -0.025), ready, 0.008, top[2] + 0.035
        )
