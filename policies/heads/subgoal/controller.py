"""The subgoal policy's learned inverse dynamics: from a move of the gripper to the joint actions that make it."""

import torch
from torch import Tensor, nn

from ocbench_data.tasks.observation import JOINT_COUNT
from ocbench_policies.heads.subgoal.geometry import horizontal, rotate
from ocbench_policies.heads.subgoal.layers import small_mlp
from ocbench_policies.models.scene import Gripper

USUAL_BEND, USUAL_REACH = (-1.5, 1.8), 0.5
"""The angles of the shoulder and the elbow [rad], and the distance from the base [m], around which the arm works."""
MOVE_WEIGHTS = (20, 20, 20, 3, 3, 3)
"""Factors that bring a move's three lengths [m] and three angles [rad] to about unit size."""
SAG_WEIGHT = 0.3
"""The constant input whose coefficients hold the arm up against gravity."""
ACTION_UNIT = 0.1
"""The action that an output of 1 stands for."""


class Controller(nn.Module):
    """Multiplies a move by a matrix that a network predicts from the arm's posture, much as a Jacobian would.

    It trains on what the demonstrated actions did. Being linear in the move, it also serves for moves unlike those.

    Args:
        chunk_length: The number of consecutive actions to predict.
        width: The width of the network.
    """

    def __init__(self, chunk_length: int, width: int) -> None:
        super().__init__()
        self.matrix_shape = (chunk_length, JOINT_COUNT, len(MOVE_WEIGHTS) + 1)
        self.network = small_mlp(3, torch.Size(self.matrix_shape).numel(), width)

    def loss(self, gripper: Gripper, move: Tensor, actions: Tensor) -> Tensor:
        """Return the L1 loss for the (batch, chunk length, 6) joint actions that began the (batch, 6) moves."""
        return (self(gripper, move) - actions).abs().mean() / ACTION_UNIT

    def forward(self, gripper: Gripper, move: Tensor) -> Tensor:
        """Return (batch, chunk length, 6) joint actions for (batch, 6) moves in position, yaw, pitch and roll."""
        # Seen from the direction in which the arm points, the same move always takes the same actions.
        bearing = torch.atan2(gripper.pose[:, 1], gripper.pose[:, 0])
        move = torch.cat([rotate(move[:, :3], -bearing), move[:, 3:]], 1) * move.new_tensor(MOVE_WEIGHTS)
        inputs = torch.cat([move, torch.full_like(move[:, :1], SAG_WEIGHT)], 1)
        nearness = USUAL_REACH / horizontal(gripper.pose).clamp(min=0.1) - 1
        posture = torch.cat([gripper.bend - move.new_tensor(USUAL_BEND), nearness[:, None]], 1)
        matrix = self.network(2 * posture).float().unflatten(1, self.matrix_shape)
        return ACTION_UNIT * (matrix * inputs[:, None, None]).sum(-1)
