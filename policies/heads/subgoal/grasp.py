"""Where the subgoal policy takes hold of an object, and whether it is holding it already.

Demonstrations grasp a block by any of four faces, and a disk at either end. The average of those grasps is no grasp, so
they are sorted into classes: four quarter turns of the gripper, times three positions along the object. The policy
picks one class, and looks up the median grasp of that class. For a button, the "grasp" is the pose that presses it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.heads.subgoal.geometry import QUARTER_TURN, compose, in_frame
from ocbench_policies.heads.subgoal.layers import JAW_FEATURES, jaw_features, small_mlp
from ocbench_policies.models.scene import Gripper

TURNS, POSITIONS = 4, 3
GRASPS = TURNS * POSITIONS
"""The number of classes of grasp. One more class, with this index, means that the object is being carried."""
OFF_CENTRE = 0.025
"""A grasp further than this from the middle, along the object's y axis, is at one of its ends [m]."""
OFFSET_UNIT = 0.1
"""The length that a learned offset of 1 stands for [m]."""
POSE_NOISE = (0.004, 0.004, 0.004, 0.05)
"""The standard deviations of the noise that training adds to the gripper's pose [m, rad]."""
PREFERENCE_WEIGHT = 3.0
"""How strongly the grasps that most often succeed are favoured over those that the gripper is nearest to."""
PLAUSIBLE = 0.02
"""A class is considered only if it is at least this probable, relative to the most probable one."""


def grasp_class(grasp: Tensor) -> Tensor:
    """Return the (batch,) class of gripper poses that are given in their objects' frames."""
    turn = (grasp[:, 3] / QUARTER_TURN).round().long() % TURNS
    position = 1 + (grasp[:, 1] > OFF_CENTRE).long() - (grasp[:, 1] < -OFF_CENTRE).long()
    return turn * POSITIONS + position


class GraspModel(nn.Module):
    """Classifies the grasp that the gripper is heading for, or that it is carrying the object.

    Args:
        kinds: The number of kinds of object in the task, such as blocks and buttons.
        width: The width of the classifier.
    """

    def __init__(self, kinds: int, width: int) -> None:
        super().__init__()
        self.kinds = kinds
        self.classifier = small_mlp(6 + JAW_FEATURES + kinds, GRASPS + 1, width)
        # Only grasps that worked are trained on, so a network that does not see the gripper learns which ones work. In
        # the drawer, for example, jaws that open towards the cabinet land on its roof.
        self.preference = small_mlp(3 + kinds, GRASPS, width)
        self.offsets = nn.Parameter(torch.zeros(kinds, GRASPS, 3))

    def predict(self, gripper: Gripper, pose: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each object is being carried, and the (batch, 4) world pose at which to grasp it if not.

        Args:
            gripper: The gripper.
            pose: The (batch, 4) poses of the chosen objects.
            kind: Their (batch,) kinds.
        """
        logits, preferences = self(gripper, pose, kind)
        grasps = logits[:, :GRASPS]
        is_plausible = grasps >= grasps.amax(1, keepdim=True) + math.log(PLAUSIBLE)
        best = (grasps + PREFERENCE_WEIGHT * preferences).where(is_plausible, -torch.inf).argmax(1)
        local = torch.cat([OFFSET_UNIT * self.offsets[kind, best], QUARTER_TURN * (best // POSITIONS)[:, None]], 1)
        return logits[:, GRASPS] > grasps.logsumexp(1), compose(pose, local)

    def loss(self, gripper: Gripper, pose: Tensor, kind: Tensor, grasp: Tensor, carrying: Tensor) -> Tensor:
        """Return the loss for demonstrated (batch, 4) grasps, in the objects' frames, and (batch,) carrying flags."""
        noisy = gripper._replace(pose=gripper.pose + torch.randn_like(pose) * pose.new_tensor(POSE_NOISE))
        logits, preferences = self(noisy, pose, kind)
        label = grasp_class(grasp)
        offset_error = (self.offsets[kind, label] - grasp[:, :3] / OFFSET_UNIT).abs().mean(1)
        while_reaching = (F.cross_entropy(preferences, label, reduction="none") + offset_error) * ~carrying
        return F.cross_entropy(logits, label.where(~carrying, GRASPS)) + while_reaching.mean()

    def forward(self, gripper: Gripper, pose: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (batch, GRASPS + 1) logits of the classifier, and the (batch, GRASPS) logits of the preference."""
        kinds = F.one_hot(kind, self.kinds)
        position, yaw = in_frame(pose, gripper.pose).split([3, 1], 1)
        nearness = [torch.tanh(position / 0.06), torch.tanh(position.norm(dim=1, keepdim=True) / 0.03)]
        logits = self.classifier(torch.cat([*nearness, 2 * yaw.cos(), 2 * yaw.sin(), jaw_features(gripper), kinds], 1))
        height, heading = pose[:, 2:3], pose[:, 3:]
        situation = [20 * height - 2, torch.tanh(40 * height - 2), 2 * torch.cos(2 * heading)]
        return logits.float(), self.preference(torch.cat([*situation, kinds], 1)).float()
