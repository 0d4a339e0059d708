"""Computes the labels on which the subgoal policy's models train, for every usable step of a dataset.

A *segment* is the part of an episode that one subtask took. The *selector*, which chooses an object and its target,
learns from every segment that was not a mistake. The three *motor models*, which move the gripper, learn from every
segment that succeeded, since a mistake may be executed well. So failed episodes are used too. Once a segment's object
has been let go, its remaining steps take the labels of the next segment.

A *landmark* is an object of the scene, or a place at which one can be put. A *pose* is x, y, z [m] and a yaw [rad].
"""

import numpy as np
import torch
from torch import Tensor

from ocbench_data.actions import DELTA_RATES
from ocbench_data.data.windows import STATE, Batch
from ocbench_data.tasks.observation import OBJECTS
from ocbench_policies.heads.subgoal.geometry import compose, difference, horizontal, in_frame
from ocbench_policies.heads.subgoal.hindsight import Phases, Segment, Steps, find_phases
from ocbench_policies.heads.subgoal.motion import clearance
from ocbench_policies.heads.subgoal.selector import choices_of
from ocbench_policies.models.scene import Gripper, Scene

SELECTOR_COLUMNS = ("selector.poses", "selector.statuses", "selector.robot", "selector.choice", "selector.target")
MOTOR_COLUMNS = (
    *("kind", "is_fixture", "pose", "grasp", "carrying", "error", "clearance"),
    *("waypoint.move", "waypoint.tilt", "shut", "closure_command", "actual_move"),
)
"""The labels in a batch, beside the motor step's state and action chunk. `Labeller` describes them."""

CLOSURE_RATE = DELTA_RATES[-1]
"""The change of closure that a gripper action of 1 asks for, per second of control step."""
JAW_DEADBAND = 0.03
"""A smaller change than this asks the jaws to stay as they are."""
LOOKAHEAD = 0.2
"""A waypoint is at least this far ahead in time [s]."""
MIN_PROGRESS, LONGEST_PAUSE = 0.02, 1.5
"""It is also this far away [m], or this much later still [s]. Skipping pauses keeps the policy from stalling."""
CLOSURE_LEVER = 0.1
"""The distance that shutting the jaws fully counts as [m]."""
ARRIVED, SETTLING_TIME = 0.007, 1.2
"""The gripper has arrived when it is this near its goal [m], within this time of the end of a phase [s]."""


class Labeller:
    """Turns the steps and segments of a dataset into two tables of training rows.

    Args:
        scene: The task's landmarks.
        states: The (steps, state size) observations of all episodes, back to back.
        actions: The (steps, 7) actions.
        segments: The segments, in order.
        fps: The number of steps in a second.
    """

    def __init__(self, scene: Scene, states: Tensor, actions: Tensor, segments: list[Segment], fps: float) -> None:
        self.scene, self.states, self.actions, self.segments, self.fps = scene, states, actions, segments, fps
        self.poses, self.statuses = scene(states)
        self.gripper = gripper = Gripper.observed_in(states)
        observed = (self.poses, self.statuses, gripper.pose[:, :3], gripper.closure)
        poses, statuses, position, closure = (tensor.numpy() for tensor in observed)
        self.phases = [find_phases(segment, Steps(poses, statuses, position, closure, fps)) for segment in segments]
        both = list(zip(segments, self.phases, strict=True))
        # These have a row for each segment. One without phases keeps its intended target.
        self.landmark = torch.tensor([segment.landmark for segment in segments])
        self.reached_target = torch.from_numpy(np.stack([(phases or segment).target for segment, phases in both]))
        self.grasp_step = torch.tensor([self._grasp_step(segment, phases) for segment, phases in both])

    def selector_table(self) -> Batch:
        """Return the selector's rows.

        They hold the landmarks' `poses` and `statuses`, the `robot`'s entries of the state, the demonstrator's
        `choice`, and the `target` pose to which it brought the object.
        """
        spans: list[tuple[int, ...]] = []
        for index, (segment, phases) in enumerate(zip(self.segments, self.phases, strict=True)):
            done = phases.leave if phases else segment.stop
            if not segment.is_mistake:
                spans.append((segment.start, done, index))
            if self._has_successor(index) and not self.segments[index + 1].is_mistake:
                spans.append((done, segment.stop, index + 1))
        step, segment_index = _expand(spans, 1)
        rows = (self.poses[step], self.statuses[step], self.states[step, :OBJECTS])
        labels = (self._choices()[segment_index], self.reached_target[segment_index])
        return dict(zip(SELECTOR_COLUMNS, (*rows, *labels), strict=True))

    def motor_table(self, chunk_length: int) -> Batch:
        """Return the rows of the grasp model, the motion model and the controller.

        Beside the state and the action chunk, they hold:

        - the object's `kind` and `pose`, and whether it `is_fixture`, as a button is;
        - the `grasp` that was made or will be, in the object's frame;
        - whether the gripper is `carrying` it, the `error` that is left, and the `clearance`, as `motion.py` has them;
        - the `waypoint.move` to the next waypoint and the `waypoint.tilt` there;
        - whether the jaws should be `shut`, and the `closure_command` that was given;
        - the `actual_move` of the gripper, in pose and tilt, over the next `LOOKAHEAD` seconds.
        """
        step, segment_index, carrying, phase_end = _expand(self._motor_spans(), 3)
        carrying, landmark, gripper = carrying.bool(), self.landmark[segment_index], self.gripper.at(step)
        pose = self.poses[step, landmark]
        grasp = in_frame(self.poses[self.grasp_step, self.landmark], self.gripper.pose[self.grasp_step])[segment_index]
        to_target = difference(self.reached_target[segment_index], pose)
        error = to_target.where(carrying[:, None], difference(compose(pose, grasp), gripper.pose))

        starts, stops = torch.tensor([(each.start, each.episode_stop) for each in self.segments])[segment_index].T
        # The jaws are commanded as they are at the start of the labelled segment while the gripper leaves the one
        # before, and as they are in the next phase as soon as it has arrived.
        closure_command, shut = self._jaw_commands(step.maximum(starts))
        arrived = (error[:, :3].norm(dim=1) < ARRIVED) & (phase_end - step < SETTLING_TIME * self.fps)
        ahead = self._waypoint_steps(step, phase_end)
        waypoint = self.gripper.at(ahead)
        # Success ends an episode a few centimetres short of the target. Stopping there is not something to learn.
        move = error.where((carrying & (ahead == stops - 1))[:, None], difference(waypoint.pose, gripper.pose))
        later = self.gripper.at((step + round(LOOKAHEAD * self.fps)).minimum(stops - 1))
        return {
            STATE: self.states[step],
            "action": self.actions[(step[:, None] + torch.arange(chunk_length)).minimum(stops[:, None] - 1)],
            "kind": self.scene.kind[landmark],
            "is_fixture": self.scene.is_fixture[landmark],
            "pose": pose,
            "grasp": grasp,
            "carrying": carrying,
            "error": error,
            "clearance": clearance(self.scene, self.poses[step], gripper, landmark),
            "waypoint.move": move,
            "waypoint.tilt": waypoint.tilt,
            "shut": shut.where(~arrived, ~carrying),
            "closure_command": closure_command,
            "actual_move": torch.cat([difference(later.pose, gripper.pose), later.tilt - gripper.tilt], 1),
        }

    def _grasp_step(self, segment: Segment, phases: Phases | None) -> int:
        """Return the step at which the gripper has the pose to aim for. It is never used if there are no phases.

        Closing jaws pull a loose object to the gripper. A handle pulls the gripper instead, off the pose it aimed for.
        """
        if not phases:
            return segment.start
        return phases.close if self.scene.is_handle[segment.landmark] else phases.grasp

    def _has_successor(self, index: int) -> bool:
        """Return whether another segment of the same episode follows a segment."""
        following = self.segments[index + 1 : index + 2]
        return bool(following) and following[0].episode_stop == self.segments[index].episode_stop

    def _choices(self) -> Tensor:
        """Return each segment's choice: its object, with the most specific destination that its target is at."""
        objects, destinations = torch.tensor(choices_of(self.scene.labels)).T
        targets = torch.from_numpy(np.stack([segment.target[:3] for segment in self.segments]))
        starts = torch.tensor([segment.start for segment in self.segments])
        offsets = targets[:, None] - self.poses[starts][:, destinations, :3]
        radius = self.scene.radius[destinations].clamp(max=1)
        # The factors rank three criteria: that the target is within the radius, the smallest radius, and the nearest.
        cost = 1000 * (horizontal(offsets) > radius) + 100 * radius + offsets.norm(dim=-1)
        return cost.where(objects == self.landmark[:, None], torch.inf).argmin(1)

    def _motor_spans(self) -> list[tuple[int, ...]]:
        """Return the phases to train on: start, stop, whose labels they take, if they carry, and their last step."""
        spans: list[tuple[int, ...]] = []
        for index, (segment, phases) in enumerate(zip(self.segments, self.phases, strict=True)):
            if phases:
                spans.append((phases.reach, phases.grasp, index, False, phases.grasp))
                spans.append((phases.grasp, phases.leave, index, True, phases.leave - 1))
                if self._has_successor(index) and self.phases[index + 1]:
                    spans.append((phases.leave, phases.clear, index + 1, False, segment.stop - 1))
        return spans

    def _waypoint_steps(self, step: Tensor, phase_end: Tensor) -> Tensor:
        """Return, for each step, the later one whose gripper pose is its waypoint. Closing counts as progress too."""
        position, closure = self.gripper.pose[:, :3], self.gripper.closure
        ahead = (step + round(LOOKAHEAD * self.fps)).minimum(phase_end)
        for _ in range(round(LONGEST_PAUSE * self.fps)):
            travel, closing = position[ahead] - position[step], closure[ahead] - closure[step]
            progress = travel.norm(dim=1) + CLOSURE_LEVER * closing.abs()
            ahead = (ahead + (progress < MIN_PROGRESS)).minimum(phase_end)
        return ahead

    def _jaw_commands(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Return the closure that was commanded at some steps, and whether that shuts the jaws or keeps them shut."""
        closure, change = self.gripper.closure[step], self.actions[step, -1] * CLOSURE_RATE / self.fps
        return closure + change, (change > 0).where(change.abs() > JAW_DEADBAND, closure > 0.5)


def _expand(spans: list[tuple[int, ...]], labels: int) -> Tensor:
    """Turn spans of (start, stop, *labels) into a (1 + labels, steps) tensor: each of their steps, with its labels."""
    table = torch.tensor(spans, dtype=torch.long).reshape(-1, 2 + labels)
    lengths = table[:, 1] - table[:, 0]
    rows = table.repeat_interleave(lengths, 0)
    within_span = torch.arange(len(rows)) - (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    return torch.cat([(rows[:, 0] + within_span)[None], rows[:, 2:].T])
