"""The push button that the switch and chamber families share."""

import mujoco
import warp as wp

from ocbench_data.sim.scene import Geom, Joint, Layer, add_shape, set_inertia
from ocbench_data.sim.state import State

ORIGIN_HEIGHT = 0.048
AIM_HEIGHT = 0.1254
"""The top of a released cap [m]."""
PRESSED = -0.02
"""A plunger at or below this position is down [m]."""
PLUNGER = ["plunger.position", "plunger.velocity"]

HOUSING_SIZE, HOUSING_CENTRE = (0.048, 0.048, 0.0408), (0, 0, 0.0432 - ORIGIN_HEIGHT)
STEM_SIZE, STEM_CENTRE = (0.0084, 0.0156), (0, 0, 0.0992 - ORIGIN_HEIGHT)
CAP_SIZE, CAP_CENTRE = (0.0172, 0.0072), (0, 0, 0.1184 - ORIGIN_HEIGHT)


def add_fitting(body: mujoco.MjsBody, kind: mujoco.mjtGeom, size: tuple[float, ...], **pose: object) -> None:
    """Add a shape of a button, the cabinet or the window. Such shapes do not collide with one another."""
    shape = add_shape(body, kind, size, hits=Layer.ROBOT | Layer.LOOSE, solref=[0.01, 1], **pose)  # type: ignore[arg-type]
    shape.solimp[:3] = 0.99, 0.99, 0.01


def add_button(spec: mujoco.MjSpec, index: int, x: float, y: float, *, movable: bool) -> None:
    housing = spec.worldbody.add_body(name=f"housing_{index}", pos=[x, y, ORIGIN_HEIGHT], mocap=movable)
    add_fitting(housing, Geom.mjGEOM_BOX, HOUSING_SIZE, pos=HOUSING_CENTRE)
    plunger = housing.add_body(name=f"button_{index}")
    set_inertia(plunger, 0.01, CAP_CENTRE, (1e-6, 1e-6, 1e-6))
    slide = plunger.add_joint(name=plunger.name, type=Joint.mjJNT_SLIDE, range=[-0.024, 0], armature=0.001)
    slide.stiffness[0], slide.springref, slide.damping[0] = 0.5, 0.5, 1
    slide.solref_limit[0] = (
        0.0242  # our integrator stiffens a damped joint's limits; this rests where 0.02 does in theirs
    )
    add_fitting(plunger, Geom.mjGEOM_CYLINDER, STEM_SIZE, pos=STEM_CENTRE)
    add_fitting(plunger, Geom.mjGEOM_CYLINDER, CAP_SIZE, pos=CAP_CENTRE)


@wp.func
def new_presses(state: State, w: int, first: int) -> int:
    """The set of plungers that have gone down since the last call. They start at `qpos[first]`."""
    down = int(0)
    for button in range(state.button_states.shape[1]):
        if state.qpos[w, first + button] <= PRESSED:
            down = down | (1 << button)
    presses = down & ~state.marks[w]
    state.marks[w] = down
    return presses


@wp.func
def show_plunger(row: wp.array[float], first: int, position: float, velocity: float) -> None:
    row[first] = 120.0 * position
    row[first + 1] = velocity
