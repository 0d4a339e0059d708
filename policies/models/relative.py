"""The extra inputs of `--features relative`: where each object is, seen from the gripper."""

import torch
from torch import Tensor, nn

from ocbench_data.tasks.labels import OBSERVATION_SCALE
from ocbench_policies.models.scene import Gripper, Scene

NEAR = 0.03
"""The offset at which the squashed features begin to saturate [m]."""


class RelativeFeatures(nn.Module):
    """Gives each object's offset from the gripper along the world's axes, twice.

    One copy is in the observation's units. The other is squashed by tanh, so that the last centimetres before a grasp
    span most of its range. The task's family declares where its objects are, as the `landmarks` of its labels.

    Args:
        task: The task's id.

    Attributes:
        size: The number of features.
    """

    def __init__(self, task: str) -> None:
        super().__init__()
        self.scene = Scene(task)
        self.objects = [i for i, landmark in enumerate(self.scene.labels.landmarks) if landmark.role != "place"]
        self.size = 2 * 3 * len(self.objects)

    def forward(self, state: Tensor) -> Tensor:
        """Map (..., state size) states, as they are observed, to (..., size) features."""
        poses, _ = self.scene(state)
        offsets = (poses[..., self.objects, :3] - Gripper.observed_in(state).pose[..., None, :3]).flatten(-2)
        return torch.cat([offsets * OBSERVATION_SCALE, torch.tanh(offsets / NEAR)], -1)
