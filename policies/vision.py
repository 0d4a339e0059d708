"""The visual encoder: one timm network shared by the three cameras."""

import timm
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torchvision.ops import roi_align

from ocbench_data.errors import UsageError

SHIFT = 0.04
"""The most that a random crop moves an image, as a share of its width."""


def random_crop(images: Tensor) -> Tensor:
    """Shift each of (N, C, H, W) images by its own whole number of pixels, repeating the edges."""
    count, size = len(images), images.shape[-1]
    margin = max(1, round(SHIFT * size))
    corner = torch.randint(2 * margin + 1, (count, 2), device=images.device)
    boxes = torch.cat([torch.arange(count, device=images.device)[:, None], corner, corner + size], dim=1)
    return roi_align(F.pad(images, [margin] * 4, mode="replicate"), boxes.float(), size, sampling_ratio=1, aligned=True)


class VisualEncoder(nn.Module):
    def __init__(self, name: str, crop: bool) -> None:
        super().__init__()
        if name not in timm.list_models():
            raise UsageError(f"timm has no encoder {name!r}: try convnextv2_nano, convnextv2_atto or test_resnet")
        self.crop = crop
        self.network = timm.create_model(name, pretrained=False, num_classes=0).to(memory_format=torch.channels_last)
        self.features = int(self.network.head_hidden_size)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        """From (batch, view, H, W, 3) bytes to (batch, view * features)."""
        x = rearrange(images, "b v h w c -> (b v) c h w").float() / 127.5 - 1
        if self.training and self.crop:
            x = random_crop(x)
        x = self.network(x.contiguous(memory_format=torch.channels_last))
        return rearrange(x.float(), "(b v) f -> b (v f)", b=len(images))
