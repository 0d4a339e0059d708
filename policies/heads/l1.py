"""Behavioral cloning with an L1 loss."""

import torch.nn.functional as F
from torch import Tensor

from ocbench_policies.heads import bc


class Head(bc.Head):
    """The network of plain behavioral cloning, trained to give the median of the demonstrated chunks.

    Where demonstrators pass an object on either side, the mean runs into the object, and the median picks a side.
    """

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        """Return the mean absolute error between the prediction and the demonstrated (batch, *chunk_shape) chunk."""
        return F.l1_loss(self.act(features), chunk)
