"""The loop that every demonstrator runs, as a Warp kernel with one thread per world, and the class that launches it.

In each control step the kernel ends the subtask if it is over, logging it as a segment; chooses a new one if there is
none; asks the controller for a target pose; and writes the action that heads for that pose.
"""

import functools
from typing import Literal

import numpy as np
import warp as wp

from ocbench_data.demos.context import (
    NO_SUBTASK,
    DemonstratorContext,
    DemonstratorParams,
    GripperTarget,
    NoMemory,
    Plan,
    Subtask,
    Waypoint,
    no_subtask,
)
from ocbench_data.demos.controller import Controller, CustomControllers
from ocbench_data.demos.knobs import Knobs, as_range
from ocbench_data.demos.markovian import markovian_controller
from ocbench_data.demos.markovian_spline import markovian_spline_controller
from ocbench_data.demos.plan import MAX_WAYPOINTS
from ocbench_data.demos.spec import DemonstratorSpec, complete_knobs, demonstrator_spec
from ocbench_data.demos.spline import spline_controller
from ocbench_data.demos.steering import write_action
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.sim.rng import DEMONSTRATOR_STREAM, Rng, first_counter, uniform
from ocbench_data.sim.state import State, gripper_closure, gripper_pose
from ocbench_data.tasks.family import TaskParams
from ocbench_data.tasks.simulation import Simulation
from ocbench_data.tasks.step import StepIO

OracleMotion = Literal["cruise", "spline"]
SEGMENT_COUNT, OVERFLOW_COUNT = 0, 1
"""Indices into `DemonstratorBatch.counts`."""


@wp.struct
class Segment:
    """The record of a subtask that has ended."""

    seed: wp.uint64  # of its episode
    start: int  # its first step
    stop: int  # one past its last step
    success: bool  # whether it reached its own target
    subtask: Subtask
    pace: float  # of its episode [s]
    mistake_probability: float  # of its episode


@wp.struct
class DemonstratorState:
    """The fields of a `DemonstratorContext` that last from one step to the next."""

    pace: float
    mistake_probability: float
    subtask: Subtask
    subtask_start: int
    plan: Plan


@wp.struct
class DemonstratorBatch:
    """The demonstrators of all the worlds."""

    params: DemonstratorParams
    states: wp.array[DemonstratorState]  # (worlds,)
    waypoints: wp.array2d[Waypoint]  # (worlds, MAX_WAYPOINTS)
    counters: wp.array[wp.uint64]  # (worlds,): the state of each random stream
    motion_seeds: wp.array[wp.uint64]  # (worlds,): the oracle draws its plan from these, so all its steps agree
    log: wp.array[Segment]  # (log_size,): the segments that have ended, in any order
    counts: wp.array[int]  # (2,): how many segments have ended, and in how many steps a plan had overflowed


@wp.func
def load_context(task: TaskParams, state: State, w: int, batch: DemonstratorBatch) -> DemonstratorContext:
    """Return the demonstrator of world `w` as the last step left it."""
    saved = batch.states[w]
    return DemonstratorContext(
        task,
        state,
        w,
        Rng(batch.counters, w),
        batch.params,
        gripper_pose(state, w),
        saved.pace,
        saved.mistake_probability,
        saved.subtask,
        saved.subtask_start,
        saved.plan,
        batch.waypoints[w],
    )


@wp.func
def reset_context(ctx: wp.ref[DemonstratorContext], batch: DemonstratorBatch) -> None:
    """Restart the random stream from the episode's seed, drop the subtask, and draw the episode's two settings."""
    batch.counters[ctx.w] = first_counter(ctx.state.seed[ctx.w], DEMONSTRATOR_STREAM)
    ctx.subtask = no_subtask()
    ctx.plan = Plan()
    ctx.pace = uniform(ctx.rng, ctx.params.pace[0], ctx.params.pace[1])
    ctx.mistake_probability = uniform(ctx.rng, ctx.params.mistake_probability[0], ctx.params.mistake_probability[1])


@wp.func
def end_subtask(ctx: wp.ref[DemonstratorContext], batch: DemonstratorBatch, success: bool) -> None:
    """Log the subtask as a segment, if the log has room, and drop it."""
    entry = wp.atomic_add(batch.counts, SEGMENT_COUNT, 1)
    if entry < batch.log.shape[0]:
        seed = ctx.state.seed[ctx.w]
        stop = ctx.state.step[ctx.w]
        batch.log[entry] = Segment(
            seed, ctx.subtask_start, stop, success, ctx.subtask, ctx.pace, ctx.mistake_probability
        )
    ctx.subtask.kind = NO_SUBTASK


@functools.cache
def demonstration_kernel(spec: DemonstratorSpec, controller: Controller) -> wp.Kernel:
    """Return the kernel that runs a family's demonstrator with one controller. Warp compiles it at its first launch."""
    begin_episode, choose_subtask, is_achieved = spec.begin_episode, spec.choose_subtask, spec.is_achieved
    has_memory, FamilyMemory = spec.memory is not None, spec.memory or NoMemory
    ControllerMemory, is_over, next_target = controller

    @wp.kernel(module="unique", enable_backward=False)
    def demonstrate(
        task: TaskParams,
        state: State,
        io: StepIO,
        batch: DemonstratorBatch,
        family_memories: wp.array[FamilyMemory],
        controller_memories: wp.array[ControllerMemory],
    ) -> None:
        w = wp.tid()
        running = state.status[w] == Outcome.RUNNING
        if not running and (state.step[w] == 0 or batch.states[w].subtask.kind == NO_SUBTASK):
            return  # an episode that has just ended still needs its last segment logged
        ctx = load_context(task, state, w, batch)
        family_memory = family_memories[w]
        controller_memory = controller_memories[w]
        if state.step[w] == 0 or batch.params.memoryless:
            reset_context(ctx, batch)
            if wp.static(has_memory):
                family_memory = FamilyMemory()
                begin_episode(ctx, family_memory)  # type: ignore[misc]

        if ctx.subtask.kind != NO_SUBTASK:
            achieved = is_achieved(ctx)
            if not running or is_over(ctx, controller_memory, achieved):
                end_subtask(ctx, batch, achieved)

        if running:
            is_new = ctx.subtask.kind == NO_SUBTASK
            if is_new:
                if wp.static(has_memory):
                    ctx.subtask = choose_subtask(ctx, family_memory)
                else:
                    ctx.subtask = choose_subtask(ctx)
                ctx.subtask_start = state.step[w]
            target = GripperTarget(ctx.gripper.p, ctx.gripper.q, gripper_closure(state, w))
            if ctx.subtask.kind != NO_SUBTASK:
                if batch.params.memoryless:
                    batch.counters[w] = batch.motion_seeds[w]
                target = next_target(ctx, controller_memory, is_new)
                if ctx.plan.overflowed:
                    wp.atomic_add(batch.counts, OVERFLOW_COUNT, 1)
            write_action(ctx, target, io.action[w])

        batch.states[w] = DemonstratorState(ctx.pace, ctx.mistake_probability, ctx.subtask, ctx.subtask_start, ctx.plan)
        family_memories[w] = family_memory
        controller_memories[w] = controller_memory

    return demonstrate


def choose_controller(
    spec: DemonstratorSpec, markovian: bool = False, oracle: OracleMotion | None = None
) -> Controller:
    """Return a family's controller for ordinary data, for Markovian data, or for an oracle with the given motion."""
    if isinstance(spec.motion, CustomControllers):
        return spec.motion.oracle if oracle and spec.motion.oracle else spec.motion.demonstrator
    if oracle == "spline":
        return markovian_spline_controller(spec.motion)
    return markovian_controller(spec.motion) if markovian or oracle else spline_controller(spec.motion)


class Demonstrator:
    """A scripted demonstrator for every world of a simulation. Call `act` before each control step.

    Args:
        sim: The simulation whose `io.action` it writes.
        knobs: How it moves and makes mistakes.
        log_size: How many segments it keeps between two calls of `take_segments`. Further ones are dropped.
        oracle: If given, it remembers nothing between steps and moves in this way. See `Oracle`.
    """

    def __init__(self, sim: Simulation, knobs: Knobs, *, log_size: int = 0, oracle: OracleMotion | None = None) -> None:
        knobs = complete_knobs(sim.task, knobs)
        self.sim, self.spec, self.log_size = sim, demonstrator_spec(sim.task), log_size
        controller = choose_controller(self.spec, knobs.markovian, oracle)
        self.kernel = demonstration_kernel(self.spec, controller)

        params = DemonstratorParams()
        params.pace = wp.vec2(*knobs.pace or (1, 1))
        params.mistake_probability = wp.vec2(*as_range(knobs.mistake_probability or 0))
        params.variety, params.memoryless = knobs.variety, oracle is not None
        params.markovian = markovian = knobs.markovian or oracle is not None
        params.slip = knobs.slip if sim.task.lite and not markovian else 0.0

        self.batch = batch = DemonstratorBatch()
        batch.params = params
        with wp.ScopedDevice(sim.device):
            batch.states = wp.zeros(sim.worlds, dtype=DemonstratorState)
            batch.waypoints = wp.zeros((sim.worlds, MAX_WAYPOINTS), dtype=Waypoint)
            batch.counters, batch.motion_seeds = (wp.zeros(sim.worlds, dtype=wp.uint64) for _ in range(2))
            batch.log, batch.counts = wp.zeros(max(log_size, 1), dtype=Segment), wp.zeros(2, dtype=int)
            self.memories = [
                wp.zeros(sim.worlds, dtype=kind) for kind in (self.spec.memory or NoMemory, controller.memory)
            ]

    def act(self) -> None:
        """Write the next action of every running world into `sim.io.action`."""
        self.sim.launch(self.kernel, self.batch, *self.memories)

    def subtasks(self) -> np.ndarray:
        """Return each world's present `Subtask`, as a (worlds,) structured array."""
        return self.batch.states.numpy()["subtask"].copy()

    def take_segments(self) -> np.ndarray:
        """Return the segments that have ended since the last call, as a structured array with `Segment`'s fields.

        Raises:
            UsageError: If a plan had more waypoints than there is room for, because its actions are then wrong.
        """
        ended, overflows = self.batch.counts.numpy().tolist()
        self.batch.counts.zero_()
        if overflows:
            raise UsageError(
                f"a plan of {self.sim.task.name} has over {MAX_WAYPOINTS} waypoints: "
                "shorten it, or split its subtask in two"
            )
        count = min(ended, self.log_size)
        return self.batch.log[: max(count, 1)].numpy()[:count].copy()  # Warp cannot take an empty slice

    def copy_worlds_from(self, other: "Demonstrator", worlds: np.ndarray) -> None:
        """Carry on the work of another demonstrator: world `i` here takes over from its world `worlds[i]`."""
        for mine, theirs in zip(self._world_arrays(), other._world_arrays(), strict=True):
            mine.assign(theirs.numpy()[worlds])

    def _world_arrays(self) -> list[wp.array]:
        return [self.batch.states, self.batch.waypoints, self.batch.counters, *self.memories]
