"""The loop that every demonstrator runs: choose a subtask, plan it, follow the plan, and log the segment."""

import functools

import numpy as np
import warp as wp

from ocbench_data.demos.context import (
    NOTHING,
    Aim,
    DemonstratorContext,
    DemonstratorParams,
    DemonstratorState,
    Subtask,
    Waypoint,
)
from ocbench_data.demos.continuing import Motion, continued_aim
from ocbench_data.demos.knobs import Knobs, as_range
from ocbench_data.demos.plan import MOST_WAYPOINTS, settle
from ocbench_data.demos.resuming import resumed_aim
from ocbench_data.demos.strategy import Strategy, complete_knobs, strategy_of
from ocbench_data.demos.tracking import advance, leashed, planned_aim, steer
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.sim.rng import DEMONSTRATOR_STREAM, Rng, first_counter, uniform
from ocbench_data.sim.state import State, gripper_closure, gripper_pose
from ocbench_data.tasks.family import Setup
from ocbench_data.tasks.simulation import Simulation, StepIO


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
class DemonstratorBatch:
    """The demonstrators of all the worlds."""

    params: DemonstratorParams
    memories: wp.array[DemonstratorState]
    plans: wp.array2d[Waypoint]
    counters: wp.array[wp.uint64]
    log: wp.array[Segment]
    logged: wp.array[int]  # the segments in the log, then the plans that overflowed
    motion_seed: wp.array[wp.uint64]  # the oracle's, the same for every step of a query
    motions: wp.array[Motion]  # one per world if the oracle follows splines, and otherwise empty


@wp.func
def close_segment(ctx: wp.ref[DemonstratorContext], crew: DemonstratorBatch, success: bool) -> None:
    memory = ctx.memory
    entry = wp.atomic_add(crew.logged, 0, 1)
    if entry < crew.log.shape[0]:
        step = ctx.state.step[ctx.w]
        crew.log[entry] = Segment(
            ctx.state.seed[ctx.w], memory.began, step, success, memory.subtask, memory.pace, memory.mistake_probability
        )
    ctx.memory.subtask.kind = NOTHING


@wp.func
def clear_mind(ctx: wp.ref[DemonstratorContext], crew: DemonstratorBatch) -> None:
    crew.counters[ctx.w] = first_counter(ctx.state.seed[ctx.w], DEMONSTRATOR_STREAM)
    ctx.memory = DemonstratorState()
    ctx.memory.subtask.kind = NOTHING
    ctx.memory.pace = uniform(ctx.rng, ctx.params.pace[0], ctx.params.pace[1])
    ctx.memory.mistake_probability = uniform(
        ctx.rng, ctx.params.mistake_probability[0], ctx.params.mistake_probability[1]
    )


@wp.func
def plan_is_spent(ctx: wp.ref[DemonstratorContext], achieved: bool) -> bool:
    overtime = ctx.memory.clock - ctx.plan[ctx.memory.waypoints - 1].time
    return ctx.memory.leg == ctx.memory.waypoints and (achieved or overtime >= ctx.memory.linger)


@functools.cache
def demonstration_kernel(strategy: Strategy) -> wp.Kernel:
    """The kernel that wraps a strategy's functions."""
    intend, choose, plan = strategy.intend, strategy.choose, strategy.plan
    achieved, busy = strategy.achieved, strategy.busy
    patience, tolerance, max_target_distance, control = (
        strategy.patience,
        strategy.tolerance,
        strategy.max_target_distance,
        strategy.control,
    )

    @wp.func
    def follow(ctx: wp.ref[DemonstratorContext], crew: DemonstratorBatch) -> Aim:
        if wp.static(control is not None):
            return control(ctx)  # type: ignore[misc]
        else:
            if crew.motions.shape[0] > 0:
                return leashed(ctx, continued_aim(ctx, crew.motions), max_target_distance)
            if ctx.params.resuming:
                return leashed(ctx, resumed_aim(ctx), max_target_distance)
            return leashed(ctx, planned_aim(ctx), max_target_distance)

    @wp.func
    def is_over(ctx: wp.ref[DemonstratorContext], done: bool) -> bool:
        if wp.static(control is not None):
            return False
        else:
            # Where the leash and not the pace limits the speed, everything takes longer.
            unit = wp.max(ctx.memory.pace, 0.2 * ctx.setup.period / max_target_distance)
            if float(ctx.state.step[ctx.w] - ctx.memory.began) * ctx.setup.period >= patience * unit:
                return True
            if ctx.params.resuming:
                return done and not busy(ctx)
            return plan_is_spent(ctx, done)

    @wp.kernel(module="unique", enable_backward=False)
    def demonstrate(setup: Setup, state: State, io: StepIO, crew: DemonstratorBatch) -> None:
        w = wp.tid()
        running = state.status[w] == Outcome.RUNNING
        if not running and (state.step[w] == 0 or crew.memories[w].subtask.kind == NOTHING):
            return
        ctx = DemonstratorContext(
            setup, state, w, Rng(crew.counters, w), crew.params, crew.memories[w], crew.plans[w], gripper_pose(state, w)
        )
        if state.step[w] == 0 or crew.params.forgetful:
            clear_mind(ctx, crew)
            intend(ctx)

        needs_plan = ctx.params.resuming
        if ctx.memory.subtask.kind != NOTHING:
            if not needs_plan and advance(ctx, tolerance):
                ctx.memory.retries += 1
                needs_plan = True
            done = achieved(ctx)
            if not running or is_over(ctx, done):
                close_segment(ctx, crew, done)
        if running:
            if ctx.memory.subtask.kind == NOTHING:
                ctx.memory.subtask = choose(ctx)
                ctx.memory.began = state.step[w]
                ctx.memory.retries = 0
                needs_plan = True
            aim = Aim(ctx.gripper.p, ctx.gripper.q, gripper_closure(state, w))
            if ctx.memory.subtask.kind != NOTHING:
                if crew.params.forgetful:
                    crew.counters[w] = crew.motion_seed[w]
                if needs_plan:
                    plan(ctx)
                    settle(ctx)
                    if ctx.memory.plan_overflowed:
                        wp.atomic_add(crew.logged, 1, 1)
                aim = follow(ctx, crew)
            steer(ctx, aim, io.action[w])
        crew.memories[w] = ctx.memory

    return demonstrate


class Demonstrator:
    """Writes the action of every running world of a simulation, and logs up to `log_size` segments."""

    def __init__(self, sim: Simulation, knobs: Knobs, *, log_size: int = 0, forgetful: bool = False) -> None:
        knobs = complete_knobs(sim.task, knobs)
        self.sim, self.strategy = sim, strategy_of(sim.task)
        self.kernel = demonstration_kernel(self.strategy)
        params = DemonstratorParams()
        params.pace = wp.vec2(*knobs.pace or (1, 1))
        params.mistake_probability = wp.vec2(*as_range(knobs.mistake_probability or 0))
        params.variety, params.resuming = knobs.variety, knobs.markovian or forgetful
        params.forgetful, params.slip = forgetful, knobs.slip
        self.crew = crew = DemonstratorBatch()
        crew.params = params
        with wp.ScopedDevice(sim.device):
            crew.memories = wp.zeros(sim.worlds, dtype=DemonstratorState)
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
