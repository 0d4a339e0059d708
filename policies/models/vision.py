"""The visual encoder: one image network from the timm library, shared by all cameras."""

import contextlib

import timm
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torchvision.ops import roi_align

from ocbench_data.errors import UsageError

MIN_MIXED_PRECISION_SIZE = 32
"""Images with a shorter side than this are encoded in float32 [pixels]. Their feature maps can shrink to one pixel
before the last strided convolution, whose bf16 gradient on a CPU is then garbage."""


def random_crop(images: Tensor, margin: int) -> Tensor:
    """Shift each of (N, C, H, W) images by its own whole number of pixels, up to `margin`, repeating the edges."""
    count, (height, width) = len(images), images.shape[-2:]
    # roi_align cuts a different box out of each image in one call. A box is (image, left, top, right, bottom).
    left, top = torch.randint(2 * margin + 1, (count, 2), device=images.device).unbind(1)
    boxes = torch.stack([torch.arange(count, device=images.device), left, top, left + width, top + height], dim=1)
    padded = F.pad(images, [margin] * 4, mode="replicate")
    return roi_align(padded, boxes.float(), (height, width), sampling_ratio=1, aligned=True)


class VisualEncoder(nn.Module):
    """Turns images into feature vectors. It starts from random weights.

    Args:
        name: The name of a timm model.
        crop: Whether to augment the images in training mode, by shifting each at random.
        black: The value to which a black pixel is scaled. White is scaled to 1.
        shift: The largest shift [pixels].

    Attributes:
        features: The length of one image's feature vector.
    """

    def __init__(self, name: str, crop: bool, *, black: int = 0, shift: int = 3) -> None:
        super().__init__()
        if name not in timm.list_models():
            raise UsageError(f"timm has no encoder {name!r}: try convnextv2_nano, convnextv2_atto or test_resnet")
        self.crop, self.black, self.shift = crop, black, shift
        self.network = timm.create_model(name, pretrained=False, num_classes=0).to(memory_format=torch.channels_last)
        self.features = int(self.network.head_hidden_size)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        """Return the (batch, views * features) features of (batch, views, H, W, 3 or 1) uint8 images."""
        images = images.expand(-1, -1, -1, -1, 3)
        x = rearrange(images, "b v h w c -> (b v) c h w").float() / (255 / (1 - self.black)) + self.black
        if self.training and self.crop:
            x = random_crop(x, self.shift)
        is_tiny = min(x.shape[-2:]) < MIN_MIXED_PRECISION_SIZE
        with torch.autocast(x.device.type, enabled=False) if is_tiny else contextlib.nullcontext():
            x = self.network(x.contiguous(memory_format=torch.channels_last))
        return rearrange(x.float(), "(b v) f -> b (v f)", b=len(images))
