"""The loop that every demonstrator runs: choose a subtask, plan it, follow the plan, and log the segment."""

import functools

import numpy as np
import warp as wp

from ocbench_data.demos.actor import NOTHING, Actor, Aim, Manner, Mind, Subtask, Waypoint
from ocbench_data.demos.continuing import Motion, continued_aim
from ocbench_data.demos.knobs import Knobs, as_range
from ocbench_data.demos.plan import MOST_WAYPOINTS, settle
from ocbench_data.demos.resuming import resumed_aim
from ocbench_data.demos.strategy import Strategy, complete_knobs, strategy_of
from ocbench_data.demos.tracking import advance, leashed, planned_aim, steer
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.sim.rng import DEMONSTRATOR_STREAM, Rng, stream_of, uniform
from ocbench_data.sim.state import State, closure, gripper_pose
from ocbench_data.tasks.family import Setup
from ocbench_data.tasks.simulation import Exchange, Simulation


@wp.struct
class Segment:
    """A subtask that has ended."""

    seed: wp.uint64  # of its episode
    start: int
    stop: int
    success: bool
    subtask: Subtask
    pace: float
    mistake_probability: float


@wp.struct
class Crew:
    """The demonstrators of all the worlds."""

    manner: Manner
    minds: wp.array[Mind]
    plans: wp.array2d[Waypoint]
    counters: wp.array[wp.uint64]
    log: wp.array[Segment]
    logged: wp.array[int]  # the segments in the log, then the plans that overflowed
    motion_seed: wp.array[wp.uint64]  # the oracle's, the same for every step of a query
    motions: wp.array[Motion]  # one per world if the oracle follows splines, and otherwise empty


@wp.func
def close_segment(me: wp.ref[Actor], crew: Crew, success: bool) -> None:
    mind = me.mind
    entry = wp.atomic_add(crew.logged, 0, 1)
    if entry < crew.log.shape[0]:
        step = me.state.step[me.w]
        crew.log[entry] = Segment(
            me.state.seed[me.w], mind.began, step, success, mind.subtask, mind.pace, mind.mistake_probability
        )
    me.mind.subtask.kind = NOTHING


@wp.func
def clear_mind(me: wp.ref[Actor], crew: Crew) -> None:
    crew.counters[me.w] = stream_of(me.state.seed[me.w], DEMONSTRATOR_STREAM)
    me.mind = Mind()
    me.mind.subtask.kind = NOTHING
    me.mind.pace = uniform(me.rng, me.manner.pace[0], me.manner.pace[1])
    me.mind.mistake_probability = uniform(me.rng, me.manner.mistake_probability[0], me.manner.mistake_probability[1])


@wp.func
def plan_is_spent(me: wp.ref[Actor], achieved: bool) -> bool:
    overtime = me.mind.clock - me.plan[me.mind.waypoints - 1].time
    return me.mind.leg == me.mind.waypoints and (achieved or overtime >= me.mind.linger)


@functools.cache
def demonstration_kernel(strategy: Strategy) -> wp.Kernel:
    """The kernel that wraps a strategy's functions."""
    intend, choose, plan = strategy.intend, strategy.choose, strategy.plan
    achieved, busy = strategy.achieved, strategy.busy
    patience, tolerance, leash, control = strategy.patience, strategy.tolerance, strategy.leash, strategy.control

    @wp.func
    def follow(me: wp.ref[Actor], crew: Crew) -> Aim:
        if wp.static(control is not None):
            return control(me)  # type: ignore[misc]
        else:
            if crew.motions.shape[0] > 0:
                return leashed(me, continued_aim(me, crew.motions), leash)
            if me.manner.resuming:
                return leashed(me, resumed_aim(me), leash)
            return leashed(me, planned_aim(me), leash)

    @wp.func
    def is_over(me: wp.ref[Actor], done: bool) -> bool:
        if wp.static(control is not None):
            return False
        else:
            # Where the leash and not the pace limits the speed, everything takes longer.
            unit = wp.max(me.mind.pace, 0.2 * me.setup.period / leash)
            if float(me.state.step[me.w] - me.mind.began) * me.setup.period >= patience * unit:
                return True
            if me.manner.resuming:
                return done and not busy(me)
            return plan_is_spent(me, done)

    @wp.kernel(module="unique", enable_backward=False)
    def demonstrate(setup: Setup, state: State, io: Exchange, crew: Crew) -> None:
        w = wp.tid()
        running = state.status[w] == Outcome.RUNNING
        if not running and (state.step[w] == 0 or crew.minds[w].subtask.kind == NOTHING):
            return
        me = Actor(
            setup, state, w, Rng(crew.counters, w), crew.manner, crew.minds[w], crew.plans[w], gripper_pose(state, w)
        )
        if state.step[w] == 0 or crew.manner.forgetful:
            clear_mind(me, crew)
            intend(me)

        needs_plan = me.manner.resuming
        if me.mind.subtask.kind != NOTHING:
            if not needs_plan and advance(me, tolerance):
                me.mind.retries += 1
                needs_plan = True
            done = achieved(me)
            if not running or is_over(me, done):
                close_segment(me, crew, done)
        if running:
            if me.mind.subtask.kind == NOTHING:
                me.mind.subtask = choose(me)
                me.mind.began = state.step[w]
                me.mind.retries = 0
                needs_plan = True
            aim = Aim(me.gripper.p, me.gripper.q, closure(state, w))
            if me.mind.subtask.kind != NOTHING:
                if crew.manner.forgetful:
                    crew.counters[w] = crew.motion_seed[w]
                if needs_plan:
                    plan(me)
                    settle(me)
                    if me.mind.plan_overflowed:
                        wp.atomic_add(crew.logged, 1, 1)
                aim = follow(me, crew)
            steer(me, aim, io.action[w])
        crew.minds[w] = me.mind

    return demonstrate


class Demonstrator:
    """Writes the action of every running world of a simulation, and logs up to `log_size` segments."""

    def __init__(self, sim: Simulation, knobs: Knobs, *, log_size: int = 0, forgetful: bool = False) -> None:
        knobs = complete_knobs(sim.task, knobs)
        self.sim, self.strategy = sim, strategy_of(sim.task)
        self.kernel = demonstration_kernel(self.strategy)
        manner = Manner()
        manner.pace = wp.vec2(*knobs.pace or (1, 1))
        manner.mistake_probability = wp.vec2(*as_range(knobs.mistake_probability or 0))
        manner.variety, manner.resuming = knobs.variety, knobs.markovian or forgetful
        manner.forgetful, manner.slip = forgetful, knobs.slip
        self.crew = crew = Crew()
        crew.manner = manner
        with wp.ScopedDevice(sim.device):
            crew.minds = wp.zeros(sim.worlds, dtype=Mind)
            crew.plans = wp.zeros((sim.worlds, MOST_WAYPOINTS), dtype=Waypoint)
            crew.counters, crew.motion_seed = (wp.zeros(sim.worlds, dtype=wp.uint64) for _ in range(2))
            crew.log, crew.logged = wp.zeros(max(log_size, 1), dtype=Segment), wp.zeros(2, dtype=int)

    def act(self) -> None:
        self.sim.launch(self.kernel, self.crew)

    def take_segments(self) -> np.ndarray:
        """The segments that have ended since the last call, as a structured array.

        Raises `UsageError` if a plan had more waypoints than there is room for, because its actions are then wrong.
        """
        count, overflows = self.crew.logged.numpy().tolist()
        self.crew.logged.zero_()
        if overflows:
            raise UsageError(
                f"a plan of {self.sim.task.name} has over {MOST_WAYPOINTS} waypoints: "
                "shorten it, or raise MOST_WAYPOINTS in demos/plan.py"
            )
        return self.crew.log[: max(count, 1)].numpy()[:count].copy()
