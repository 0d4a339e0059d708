"""The push button that the switch and chamber families share: its model, its press rule and its observation.

A button is a fixed housing with a spring-loaded *plunger*, which is a stem and a cap on a vertical slide joint. The
joint is at 0 when the button is released, and negative when it is pushed in.
"""

import mujoco
import warp as wp

from ocbench_data.sim.scene import Geom, Joint, Layer, add_shape, set_inertia
from ocbench_data.sim.state import State

ORIGIN_HEIGHT = 0.048
"""The height of the housing's origin above the table [m]."""
AIM_HEIGHT = 0.1254
"""The height of the top of a released cap, at which demonstrators aim [m]."""
PRESSED = -0.02
"""A plunger at or below this joint position is down [m]."""
PLUNGER_TRAVEL = 0.024
"""How far a plunger can be pushed in [m]."""
PLUNGER_MASS = 0.01  # [kg]
PLUNGER_LIMIT_TIME_CONSTANT = 0.0242
"""How soft the slide's end stops are [s]. Our integrator stiffens the limits of a damped joint, and with this value a
plunger rests where it does in the benchmark, which uses 0.02."""

PLUNGER = ["plunger.position", "plunger.velocity"]
"""The names of the entries that `write_plunger` writes."""
PLUNGER_SCALE = 120.0
"""Observed units per metre of the plunger's position."""

# Sizes are half extents, or a radius and a half height. Centres are in the housing's frame [m].
HOUSING_SIZE, HOUSING_CENTRE = (0.048, 0.048, 0.0408), (0, 0, 0.0432 - ORIGIN_HEIGHT)
STEM_SIZE, STEM_CENTRE = (0.0084, 0.0156), (0, 0, 0.0992 - ORIGIN_HEIGHT)
CAP_SIZE, CAP_CENTRE = (0.0172, 0.0072), (0, 0, 0.1184 - ORIGIN_HEIGHT)


def add_furniture_shape(body: mujoco.MjsBody, kind: mujoco.mjtGeom, size: tuple[float, ...], **pose: object) -> None:
    """Add a hard shape that collides with the robot and with free bodies, but not with other shapes of this kind."""
    shape = add_shape(body, kind, size, hits=Layer.ROBOT | Layer.LOOSE, solref=[0.01, 1], **pose)  # type: ignore[arg-type]
    shape.solimp[:3] = 0.99, 0.99, 0.01


def add_button(spec: mujoco.MjSpec, index: int, x: float, y: float, *, movable: bool) -> None:
    """Add the bodies `housing_INDEX` and `button_INDEX` to a model.

    Args:
        spec: The model.
        index: The button's number.
        x: Where it stands on the table, world frame [m].
        y: Likewise.
        movable: Whether the housing is a mocap body, which each world can place for itself.
    """
    housing = spec.worldbody.add_body(name=f"housing_{index}", pos=[x, y, ORIGIN_HEIGHT], mocap=movable)
    add_furniture_shape(housing, Geom.mjGEOM_BOX, HOUSING_SIZE, pos=HOUSING_CENTRE)
    plunger = housing.add_body(name=f"button_{index}")
    set_inertia(plunger, PLUNGER_MASS, CAP_CENTRE, (1e-6, 1e-6, 1e-6))
    slide = plunger.add_joint(name=plunger.name, type=Joint.mjJNT_SLIDE, range=[-PLUNGER_TRAVEL, 0], armature=0.001)
    slide.stiffness[0], slide.springref, slide.damping[0] = 0.5, 0.5, 1  # a nearly constant 0.25 N upwards
    slide.solref_limit[0] = PLUNGER_LIMIT_TIME_CONSTANT
    add_furniture_shape(plunger, Geom.mjGEOM_CYLINDER, STEM_SIZE, pos=STEM_CENTRE)
    add_furniture_shape(plunger, Geom.mjGEOM_CYLINDER, CAP_SIZE, pos=CAP_CENTRE)


@wp.func
def take_new_presses(state: State, w: int, first: int) -> int:
    """Return a bit mask of the buttons of world `w` that have gone down since the last call.

    The plungers' joints start at `qpos[w, first]`. `state.marks[w]` remembers which are down, so that holding a button
    counts as one press.
    """
    down = int(0)
    for button in range(state.button_states.shape[1]):
        if state.qpos[w, first + button] <= PRESSED:
            down = down | (1 << button)
    presses = down & ~state.marks[w]
    state.marks[w] = down
    return presses


@wp.func
def write_plunger(row: wp.array[float], first: int, position: float, velocity: float) -> None:
    """Write a plunger's scaled position and its velocity [m/s] into an observation, from index `first`."""
    row[first] = PLUNGER_SCALE * position
    row[first + 1] = velocity
