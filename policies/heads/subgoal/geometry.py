"""Arithmetic on poses. A pose is x, y and z [m] and a yaw [rad], along a tensor's last axis."""

import math

import torch
from torch import Tensor

QUARTER_TURN = math.pi / 2
YAW_LEVER = 0.1
"""The length that a turn of one radian counts as, where positions and yaws are compared [m]."""


def wrap(angle: Tensor, period: float = math.tau) -> Tensor:
    """Return the angle nearest to zero that differs from `angle` by a whole number of periods."""
    return (angle + period / 2) % period - period / 2


def rotate(vector: Tensor, angle: Tensor) -> Tensor:
    """Return (..., 3) vectors turned about the vertical by (...) angles."""
    x, y, z = vector.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y, z], -1)


def difference(goal: Tensor, pose: Tensor, period: float = math.tau) -> Tensor:
    """Return the move from a pose to a goal, along the world's axes. Yaws that differ by `period` count as equal."""
    move = goal - pose
    return torch.cat([move[..., :3], wrap(move[..., 3:], period)], -1)


def compose(frame: Tensor, local: Tensor) -> Tensor:
    """Return the world pose of something whose pose in `frame` is `local`."""
    return frame + torch.cat([rotate(local[..., :3], frame[..., 3]), local[..., 3:]], -1)


def in_frame(frame: Tensor, pose: Tensor) -> Tensor:
    """Return a world pose as it is seen from `frame`. This is the inverse of `compose`."""
    move = difference(pose, frame)
    return torch.cat([rotate(move[..., :3], -frame[..., 3]), move[..., 3:]], -1)


def length(move: Tensor) -> Tensor:
    """Return the size of (..., 4) moves, with the turn counted at `YAW_LEVER` [m]."""
    return torch.hypot(move[..., :3].norm(dim=-1), YAW_LEVER * move[..., 3])


def horizontal(move: Tensor) -> Tensor:
    """Return the horizontal length of moves [m]."""
    return move[..., :2].norm(dim=-1)
