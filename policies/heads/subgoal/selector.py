"""The high level of the subgoal policy: it chooses an object, and the pose to bring that object to.

A *landmark* is an object of the scene, or a place at which one can be put. A *choice* is a pair of landmarks: an object
and one of its declared destinations, such as (red block, blue block). The selector scores every choice with one shared
network, and learns for each where the target lies from the destination. A *pose* is x, y, z [m] and a yaw [rad], and a
*status* holds a landmark's discrete properties, such as a button's colour.

It is kept from seeing two things. With the gripper's motion it would only read the demonstrator's intention off the
arm. With absolute positions it would memorise the few thousand scenes that it trains on.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data.tasks.labels import Symmetry, TaskLabels
from ocbench_policies.heads.subgoal.geometry import difference, horizontal
from ocbench_policies.heads.subgoal.layers import ramp, residual_mlp
from ocbench_policies.models.scene import Gripper, Scene

POSITION_NOISE = 0.003
"""The standard deviation of the noise that training adds to the landmarks' positions [m]."""
OFFSET_UNIT = 0.1
"""The length that a learned offset of 1 stands for [m]."""
MIN_SPREAD, SPREAD_UNIT = 0.015, 0.05
"""The least horizontal spread of a choice's targets, and the scale in which the rest of it is learned [m]."""
SHARP_SPREAD = 0.025
"""A choice whose targets spread further than this has no one place at which the object could have arrived [m]."""
HEIGHT_SPREAD = 0.03
"""The error in a target's height that costs one unit of loss [m]."""
YAW_SYMMETRY = 4
"""A target's yaw is learned up to a quarter turn, as suits a cube or a square hole."""
NEARBY = (0.05, 0.025)
"""Two landmarks are apart beyond the first distance, and at one spot within the second [m]."""
LANDMARK_FEATURES, CHOICE_FEATURES = 6, 6


def choices_of(labels: TaskLabels) -> list[tuple[int, int]]:
    """Return every choice of a task, as the indices of its object and of its destination among the landmarks."""
    names = [landmark.name for landmark in labels.landmarks]
    return [(i, names.index(name)) for i, landmark in enumerate(labels.landmarks) for name in landmark.destinations]


class Prediction(NamedTuple):
    """What the selector predicts for every choice. Each tensor starts with the axes (batch, choices)."""

    logit: Tensor
    """How likely the demonstrator is to be making this choice."""
    offset: Tensor
    """(..., 3): the target's median offset from the destination, along the world's axes [m]."""
    spread: Tensor
    """(..., 2): the scale of a Laplace distribution of that offset in x and y [m]."""
    turn: Tensor
    """(..., 2): the cosine and sine of `YAW_SYMMETRY` times the target's yaw relative to the destination."""


class Selector(nn.Module):
    """Chooses the subgoal that the demonstrator would most probably pursue in a scene.

    Args:
        scene: The task's landmarks.
        width: The width of the network that sees the whole scene. Each choice's own network is half as wide.
        depth: The depth of the former.
    """

    objects: Tensor
    destinations: Tensor
    """(choices,): the two landmarks of each choice."""
    sources: Tensor
    signs: Tensor
    """The fields of the declared symmetries, with a row for each."""
    images: Tensor
    """(symmetries, choices): the choice into which a symmetry turns each choice."""

    def __init__(self, scene: Scene, width: int, depth: int) -> None:
        super().__init__()
        self.scene, choices, landmarks = scene, choices_of(scene.labels), len(scene.names)
        symmetries = scene.labels.symmetries or (Symmetry(tuple(range(landmarks)), (1,) * scene.status_size),)
        tables = {
            "objects": [pair[0] for pair in choices],
            "destinations": [pair[1] for pair in choices],
            "sources": [symmetry.sources for symmetry in symmetries],
            "signs": [symmetry.signs for symmetry in symmetries],
            "images": [
                [choices.index((order.index(i), order.index(j))) for i, j in choices] for order, _ in symmetries
            ],
        }
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

        self.size = size = max(1, width // 2)
        # A choice's offset, spread and turn are constants, plus a term for each object on the destination.
        self.target_base = nn.Parameter(torch.zeros(len(choices), 7))
        self.target_per_load = nn.Parameter(torch.zeros(len(choices), 7))
        self.embed = nn.Linear(2 * (scene.status_size + LANDMARK_FEATURES) + CHOICE_FEATURES, size)
        self.kind_embedding = nn.Parameter(torch.randn(scene.kind_count, scene.kind_count, size) / 2)
        self.choice_embedding = nn.Parameter(torch.zeros(len(choices), size))
        whole_scene = size + landmarks * scene.status_size + len(choices)
        self.context = residual_mlp(whole_scene, size + len(choices), width, depth)
        self.score = nn.Sequential(nn.SiLU(), nn.Linear(size, size), nn.SiLU(), nn.Linear(size, 1))

    def choose(self, poses: Tensor, statuses: Tensor, gripper: Gripper) -> tuple[Tensor, Tensor]:
        """Return the (batch,) index of the landmark to act on, and its (batch, 4) target pose."""
        views = [
            self(poses, statuses[:, sources] * signs, gripper)
            for sources, signs in zip(self.sources, self.signs, strict=True)
        ]
        log_probability = torch.stack(
            [view.logit.log_softmax(1)[:, images] for view, images in zip(views, self.images, strict=True)]
        ).mean(0)
        # The most probable target has the highest density. That passes over a frequent choice whose target is drawn at
        # random, such as moving a tower's base anywhere, which the policy would otherwise repeat for ever.
        best = (log_probability - views[0].spread.log().sum(-1)).argmax(1)
        rows = torch.arange(len(best), device=best.device)
        cos, sin = views[0].turn[rows, best].unbind(-1)
        offset = torch.cat([views[0].offset[rows, best], torch.atan2(sin, cos)[:, None] / YAW_SYMMETRY], 1)
        return self.objects[best], poses[rows, self.destinations[best]] + offset

    def loss(self, poses: Tensor, statuses: Tensor, gripper: Gripper, choice: Tensor, target: Tensor) -> Tensor:
        """Return the negative log-likelihood of the demonstrated (batch,) choices and (batch, 4) target poses."""
        rows = torch.arange(len(choice), device=choice.device)
        offset = difference(target, poses[rows, self.destinations[choice]])
        symmetry = torch.randint_like(choice, len(self.sources))
        statuses = statuses[rows[:, None], self.sources[symmetry]] * self.signs[symmetry, None]
        choice = self.images[symmetry, choice]
        predicted = self(poses + POSITION_NOISE * torch.randn_like(poses), statuses, gripper)

        error, spread = (predicted.offset[rows, choice] - offset[:, :3]).abs(), predicted.spread[rows, choice]
        angle = YAW_SYMMETRY * offset[:, 3]
        return (
            F.cross_entropy(predicted.logit, choice)
            + (error[:, :2] / spread + spread.log()).mean()
            + error[:, 2].mean() / HEIGHT_SPREAD
            + F.l1_loss(predicted.turn[rows, choice], torch.stack([angle.cos(), angle.sin()], 1))
        )

    def forward(self, poses: Tensor, statuses: Tensor, gripper: Gripper) -> Prediction:
        """Score every choice, given the landmarks' (batch, landmarks, ...) poses and statuses."""
        held = self._held(poses, gripper)
        landmarks, load = self._describe_landmarks(poses, held)
        landmarks = torch.cat([statuses, landmarks], -1)
        offset, spread, turn = (self.target_base + load[:, self.destinations, None] * self.target_per_load).split(
            [3, 2, 2], -1
        )
        offset, spread = OFFSET_UNIT * offset, MIN_SPREAD + SPREAD_UNIT * F.softplus(2 * spread - 2)
        progress = self._describe_progress(poses, held, offset.detach(), spread.detach())

        kinds = self.scene.kind
        hidden = self.embed(torch.cat([landmarks[:, self.objects], landmarks[:, self.destinations], progress], -1))
        hidden = hidden + self.kind_embedding[kinds[self.objects], kinds[self.destinations]] + self.choice_embedding
        whole_scene = torch.cat([F.silu(hidden).amax(1), statuses.flatten(1), progress[..., 0]], 1)
        shared, own = self.context(whole_scene).split([self.size, len(self.objects)], 1)
        return Prediction(3 * self.score(hidden + shared[:, None]).squeeze(-1) + own, offset, spread, turn)

    def _held(self, poses: Tensor, gripper: Gripper) -> Tensor:
        """Return how surely each landmark is between closed jaws, from 0 to 1, with shape (batch, landmarks)."""
        distance = (poses[..., :3] - gripper.pose[:, None, :3]).norm(dim=-1) / self.scene.radius
        distance = distance.where(self.scene.is_loose | self.scene.is_handle, torch.inf)
        is_nearest = distance == distance.amin(1, keepdim=True)
        squeezing = torch.maximum(ramp(gripper.touch, 0.4, 0.9), ramp(gripper.closure, 0.5, 0.7))
        return ramp(distance, 2, 1) * is_nearest * squeezing[:, None]

    def _describe_landmarks(self, poses: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return `LANDMARK_FEATURES` inputs for each landmark, and how many objects rest at each fixture."""
        is_loose = self.scene.is_loose
        # Each of these has the shape (batch, landmarks, landmarks), and relates a landmark to every loose object.
        offsets = poses[:, None, :, :3] - poses[:, :, None, :3]
        stacked = ramp(horizontal(offsets), *NEARBY) * is_loose * (1 - held[:, None])
        below, above = ((stacked * ramp(offsets[..., 2], 0.01 * sign, 0.03 * sign)).sum(-1) for sign in (-1, 1))
        load = stacked.sum(-1) * self.scene.is_fixture
        height = poses[..., 2] * is_loose
        return torch.stack([below, above, load, 2 * held, ramp(height, 0.035, 0.06), 10 * height], -1), load

    def _describe_progress(self, poses: Tensor, held: Tensor, offset: Tensor, spread: Tensor) -> Tensor:
        """Return `CHOICE_FEATURES` inputs for each choice, which say how near its object is to its predicted target."""
        targets = poses[:, self.destinations, :3] + offset
        remaining = targets - poses[:, self.objects, :3]
        distance = horizontal(remaining) + 3 * (spread.mean(-1) - SHARP_SPREAD).clamp(min=0)
        is_loose = self.scene.is_loose
        is_other = is_loose & ~F.one_hot(self.objects, len(is_loose)).bool()
        occupied = (ramp(torch.cdist(targets, poses[..., :3]), *NEARBY) * is_other).sum(-1)
        features = [
            2 * ramp(distance, 0.055, 0.025),  # it is over the target
            2 * ramp(torch.hypot(distance, remaining[..., 2]), 0.055, 0.025),  # it is at the target
            2 * ramp(distance, 0.15, 0.08) * is_loose[self.objects],  # it is in the target's area
            torch.tanh(remaining[..., 2] / 0.03),
            occupied,
            3 * distance * held[:, self.objects],  # so that a carried object keeps to the target that it is nearing
        ]
        return torch.stack(features, -1)
