"""The subgoal policy's one motor skill: it predicts the next waypoint towards a goal, and when to shut the jaws.

The *error* is the move that is left: from the gripper to the grasp or, while carrying, from the object to its target.
The network sees only that move's horizontal length, height and turn, and not its direction. So what it learns about
rising, travelling and descending holds for every object and in every direction.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.heads.subgoal.geometry import YAW_LEVER, horizontal, length
from ocbench_policies.heads.subgoal.layers import JAW_FEATURES, jaw_features, ramp, residual_mlp
from ocbench_policies.models.scene import Gripper, Scene

STEP_UNIT = 0.03
"""The length that an output of 1 stands for [m]."""
TILT_UNIT = 0.1
"""The tilt that an output of 1 stands for [rad]."""
SMALL_SHIFT, LARGE_SHIFT = (0.003, 0.003, 0.003, 0.03), (0.015, 0.015, 0.015, 0.5)
"""The standard deviations of the shifts by which training moves the gripper off its demonstrated path [m, rad]."""
LARGE_SHIFT_PROBABILITY = 0.08
"""How often each coordinate gets the large shift."""
LONGEST_CORRECTION = 0.025
"""A shift may lengthen the move to the waypoint up to this [m]."""
OFF_PATH, AT_GOAL = 0.012, 0.015
"""A shift longer than the first, from within the second of the goal, postpones grasping or letting go [m]."""
HEIGHT_QUANTILE = 0.7
"""While travelling, the waypoint's height is this quantile of the demonstrated ones, since too low hits things."""


class Situation(NamedTuple):
    """What the motion model is told beside the gripper's state. Each tensor has a row for each sample."""

    error: Tensor
    """(batch, 4): the move that is left, along the world's axes [m, rad]."""
    carrying: Tensor
    """(batch,): whether the gripper is moving the object, and not reaching for it."""
    kind: Tensor
    """(batch,): the object's kind."""
    clearance: Tensor
    """(batch,): the distance from the gripper to the nearest other object [m]."""


def clearance(scene: Scene, poses: Tensor, gripper: Gripper, chosen: Tensor) -> Tensor:
    """Return the (batch,) distance from the gripper to the nearest object but the chosen one, at most 1 [m]."""
    distances = (poses[..., :3] - gripper.pose[:, None, :3]).norm(dim=-1)
    return distances.masked_fill(scene.is_place | F.one_hot(chosen, len(scene.names)).bool(), 1).amin(1)


class MotionModel(nn.Module):
    """Predicts the waypoint that a demonstrator would head for next, and whether it would have the jaws shut.

    Args:
        kinds: The number of kinds of object in the task, such as blocks and buttons.
        width: The width of the network.
        depth: Its depth.
    """

    def __init__(self, kinds: int, width: int, depth: int) -> None:
        super().__init__()
        self.kinds = kinds
        self.network = residual_mlp(12 + JAW_FEATURES + kinds, 6, width, depth)

    def predict(self, gripper: Gripper, situation: Situation) -> tuple[Tensor, Tensor]:
        """Return the (batch, 6) move to the waypoint, in pose and then in tilt, and whether to shut the jaws."""
        advance, rise, turn, tilt, shut = self(gripper, situation).split([1, 1, 1, 2, 1], 1)
        error = situation.error
        move = [F.normalize(error[:, :2]) * advance, rise, error[:, 3:].sign() * turn / YAW_LEVER]
        return torch.cat([STEP_UNIT * torch.cat(move, 1), TILT_UNIT * tilt - gripper.tilt], 1), shut[:, 0] > 0

    def loss(self, gripper: Gripper, situation: Situation, move: Tensor, tilt: Tensor, shut: Tensor) -> Tensor:
        """Return the loss for the demonstrated (batch, 4) moves to waypoints, their tilts, and the jaws' commands.

        The gripper is first shifted at random while the waypoint stays, which teaches the way back to the path.
        """
        is_large = torch.rand_like(move) < LARGE_SHIFT_PROBABILITY
        shift = torch.randn_like(move) * move.new_tensor(LARGE_SHIFT).where(is_large, move.new_tensor(SMALL_SHIFT))
        left_goal = (length(shift) > OFF_PATH) & (situation.error[:, :3].norm(dim=1) < AT_GOAL)
        shut = situation.carrying.where(left_goal, shut)
        longest, move, error = length(move).clamp(min=LONGEST_CORRECTION), move - shift, situation.error - shift
        move = move * (longest / length(move)).clamp(max=1)[:, None]

        advance = (F.normalize(error[:, :2]) * move[:, :2]).sum(1)
        turn = error[:, 3].sign() * move[:, 3] * YAW_LEVER
        wanted = torch.cat([torch.stack([advance, move[:, 2], turn], 1) / STEP_UNIT, tilt / TILT_UNIT], 1)
        predicted = self(gripper._replace(pose=gripper.pose + shift), situation._replace(error=error))
        residual = wanted - predicted[:, :5]
        # Adding (2q - 1) times the residual to an L1 loss moves its minimum from the median to the quantile q.
        upwards = (2 * HEIGHT_QUANTILE - 1) * torch.tanh(horizontal(error) / STEP_UNIT) * residual[:, 1]
        jaws = F.binary_cross_entropy_with_logits(2 * predicted[:, 5], shut.float())
        return (residual.abs().sum(1) + upwards).mean() + jaws

    def forward(self, gripper: Gripper, situation: Situation) -> Tensor:
        """Return (batch, 6) outputs: the advance, rise and turn towards the goal, the tilt, and the jaws' logit."""
        error = situation.error
        left = torch.stack([horizontal(error), error[:, 2], YAW_LEVER * error[:, 3].abs()], 1)
        at_three_scales = [5 * left, 2 * torch.tanh(left / 0.05), torch.tanh(left / 0.012)]
        # A gripper that has just let go of something must rise clear of it before it travels.
        is_hemmed_in = 3 * ramp(situation.clearance, 0.1, 0) * ~situation.carrying
        context = torch.stack([15 * gripper.pose[:, 2] - 2.5, is_hemmed_in, 2.0 * situation.carrying - 1], 1)
        kinds = F.one_hot(situation.kind, self.kinds)
        return self.network(torch.cat([*at_three_scales, context, jaw_features(gripper), kinds], 1))
