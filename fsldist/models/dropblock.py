"""DropBlock (Ghiasi et al. 2018): dropout of squares of positions."""

import torch
import torch.nn.functional as F
from torch import Tensor


def drop_blocks(maps: Tensor, rate: Tensor | float, size: int) -> Tensor:
    """Zeroes about `rate` of maps [images, channels, height, width], and scales the rest to keep the mean."""
    images, channels, height, width = maps.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size**2 * rows * columns)
    corners = (torch.rand(images, channels, rows, columns, device=maps.device) < chance).float()
    kept = 1 - F.max_pool2d(F.pad(corners, [size - 1] * 4), size, stride=1)
    return maps * (kept / kept.mean().clamp_min(1e-6)).to(maps.dtype)
