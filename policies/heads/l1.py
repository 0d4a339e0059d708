"""Behavioral cloning with an L1 loss. Its answer is the median, which does not average two ways round an object."""

import torch.nn.functional as F
from torch import Tensor

from ocbench_policies.heads import bc


class Head(bc.Head):
    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        return F.l1_loss(self.act(features), chunk)
