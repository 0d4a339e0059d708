"""The affine maps between the environment's units and those in which a policy's networks work."""

import numpy as np
import torch
from torch import Tensor, nn

ACTION_LIMIT = 5
"""Normalised actions are clipped to plus or minus this, in the data and in a policy's output."""
ACTION_QUANTILES = (0.01, 0.99)
"""The quantiles of the data's actions that map to -1 and 1."""
MIN_ACTION_SCALE = 1e-6
MIN_STATE_DEVIATION = 1e-3
"""An entry of the state whose standard deviation is below this counts as constant, and is not scaled."""
POSITION_FACTORS = {"standardized": 1.0, "xyz-0.1": 0.1, "xyz-10": 10.0}
"""For each choice of `--features` that standardises the state, the factor by which positions are then multiplied."""


class Normalization(nn.Module):
    """Holds a centre and a scale for each entry of a state and of an action. A value x becomes (x - centre) / scale.

    Until they are fitted, the centres are 0 and the scales are 1.

    Args:
        state_size: The length of a state observation.
        action_size: The length of an action.
    """

    state_centre: Tensor
    state_scale: Tensor
    action_centre: Tensor
    action_scale: Tensor

    def __init__(self, state_size: int, action_size: int) -> None:
        super().__init__()
        for name, size in (("state", state_size), ("action", action_size)):
            self.register_buffer(f"{name}_centre", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))

    def fit_actions(self, actions: Tensor, *, joint_deltas: bool = True) -> None:
        """Map the 1st and 99th percentiles of each entry of an action to -1 and 1.

        Args:
            actions: Actions of the training data, with shape (steps, action size).
            joint_deltas: Whether they are the benchmark's own. Then the gripper, which comes last, is left as it is,
                as in the paper. In any other actions a rare value may matter, such as a gripper that seldom closes, so
                each scale is widened until none of them is clipped.
        """
        fitted = slice(-1) if joint_deltas else slice(None)
        values = actions[:, fitted].cpu()
        low, high = torch.from_numpy(np.quantile(values.numpy(), ACTION_QUANTILES, axis=0))  # torch's takes 16M rows
        centre, scale = (high + low) / 2, (high - low) / 2
        if not joint_deltas:
            scale = scale.maximum((values - centre).abs().amax(0) / ACTION_LIMIT)
        self.action_centre[fitted], self.action_scale[fitted] = centre, scale.clamp(min=MIN_ACTION_SCALE)

    def fit_states(self, states: Tensor, names: list[str], scaling: str) -> None:
        """Give each entry of the state zero mean and unit variance, and then scale the positions.

        Args:
            states: States of the training data, with shape (steps, state size).
            names: The name of each entry. Those that end in `.x`, `.y` or `.z` are positions.
            scaling: A key of `POSITION_FACTORS`.
        """
        is_position = torch.tensor([name.endswith((".x", ".y", ".z")) for name in names], device=states.device)
        deviation = states.std(0)
        scale = torch.where(deviation > MIN_STATE_DEVIATION, deviation, 1)
        self.state_centre[:] = states.mean(0)
        self.state_scale[:] = scale / torch.where(is_position, POSITION_FACTORS[scaling], 1)

    def normalize_states(self, states: Tensor) -> Tensor:
        """Return (..., state size) states in normalised units."""
        return (states - self.state_centre) / self.state_scale

    def normalize_actions(self, actions: Tensor) -> Tensor:
        """Return (..., action size) actions in normalised units, clipped at `ACTION_LIMIT`."""
        return ((actions - self.action_centre) / self.action_scale).clamp(-ACTION_LIMIT, ACTION_LIMIT)

    def denormalize_actions(self, actions: Tensor) -> Tensor:
        """Return (..., action size) normalised actions in the environment's units."""
        return actions * self.action_scale + self.action_centre
