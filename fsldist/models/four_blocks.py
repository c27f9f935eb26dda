"""ResNet-12, Conv-4 and the quick ResNet: four blocks each, from images to feature maps."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.models.backbone import Backbone, Pooling, Renormalise, descriptors, followed_by_descriptors, pool
from fsldist.models.bdc import BDC
from fsldist.models.conv_norm import ConvNorm, activated


class ResidualBlock(nn.Module):
    slope = 0.1

    def __init__(self, inputs: int, outputs: int, pools: bool, last_slope: float) -> None:
        super().__init__()
        self.pools, self.last_slope = pools, last_slope
        self.first = ConvNorm(inputs, outputs, 3)
        self.second = ConvNorm(outputs, outputs, 3)
        self.third = ConvNorm(outputs, outputs, 3)
        self.shortcut = ConvNorm(inputs, outputs, 1)
        for layer in (self.first, self.second, self.third, self.shortcut):
            nn.init.kaiming_normal_(layer.conv.weight, self.slope, mode="fan_out")

    def forward(self, maps: Tensor) -> Tensor:
        inner = activated([(self.second, activated([(self.first, maps)], self.slope))], self.slope)
        return activated([(self.third, inner), (self.shortcut, maps)], self.last_slope, self.pools)


class ConvBlock(nn.Module):
    slope = 0.2

    def __init__(self, inputs: int, outputs: int, pools: bool, last_slope: float) -> None:
        super().__init__()
        self.pools, self.last_slope = pools, last_slope
        self.layer = ConvNorm(inputs, outputs, 3)
        nn.init.normal_(self.layer.conv.weight, std=0.02)

    def forward(self, maps: Tensor) -> Tensor:
        return activated([(self.layer, maps)], self.last_slope, self.pools)


class QuickBlock(nn.Module):
    """One convolution and the pool come first, so the rest works on a quarter of the positions."""

    slope = 0.1

    def __init__(self, inputs: int, outputs: int, pools: bool, number: int) -> None:
        """Block 2 goes on with one residual convolution, and 3 and 4 with two.

        Block 4 is narrow. It returns its narrow maps, followed by the wide ones that a last 1×1 makes of them.
        """
        super().__init__()
        self.pools, width = pools, self.narrow_part(outputs) if number == 4 else outputs
        self.first = ConvNorm(inputs, width, 3)
        self.residual = nn.ModuleList(ConvNorm(width, width, 3) for _ in range(min(number - 1, 2)))
        self.widening = ConvNorm(width, outputs - width, 1) if number == 4 else None
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, self.slope, mode="fan_out")

    @staticmethod
    def narrow_part(outputs: int) -> int:
        return math.ceil(outputs * 3 / 13)

    def forward(self, maps: Tensor) -> Tensor:
        inner = maps = activated([(self.first, maps)], self.slope, self.pools)
        for layer in self.residual:
            inner = activated([(layer, inner)], self.slope)
        maps = maps + inner if self.residual else maps
        if self.widening is None:
            return maps
        return torch.cat([maps, activated([(self.widening, maps)], self.slope)], dim=1)


class NonLocal(nn.Module):
    """Wang et al. 2018: z = x + BN(W · softmax(θ(x) φ(x)ᵀ / √d) g(x)), with d = channels / 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.theta_phi_g = nn.Conv2d(channels, 3 * (channels // 2), 1)
        self.out = ConvNorm(channels // 2, channels, 1)
        nn.init.zeros_(self.out.norm.weight)  # The block starts as the identity.

    def forward(self, maps: Tensor) -> Tensor:
        positions = self.theta_phi_g(maps).flatten(2).mT[:, None]
        attended = F.scaled_dot_product_attention(*positions.chunk(3, dim=-1))
        return maps + self.out(attended[:, 0].mT.unflatten(2, maps.shape[2:]))


def drop_blocks(maps: Tensor, rate: Tensor | float, size: int) -> Tensor:
    """DropBlock (Ghiasi et al. 2018): zeroes about `rate` of the maps, in squares, and keeps their mean."""
    images, channels, height, width = maps.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size**2 * rows * columns)
    corners = (torch.rand(images, channels, rows, columns, device=maps.device) < chance).float()
    kept = 1 - F.max_pool2d(F.pad(corners, [size - 1] * 4), size, stride=1)
    return maps * (kept / kept.mean().clamp_min(1e-6)).to(maps.dtype)


class FourBlocks(Backbone):
    """Its arguments are described in `Architecture`."""

    def __init__(
        self,
        blocks: Sequence[nn.Module],
        channels: Sequence[int],
        *,
        nonlocal_after: Sequence[int],
        dropout: float,
        dropblock: float,
        dropblock_size: int,
        pooling: Pooling | Literal["bdc"],
        bdc_channels: int,
        inputs: Renormalise | None,
    ) -> None:
        super().__init__()
        self.pooling, self.inputs = pooling, inputs
        self.dropout, self.dropblock, self.dropblock_size = dropout, dropblock, dropblock_size
        self.blocks = nn.ModuleList(blocks)
        self.non_local = nn.ModuleDict({str(n): NonLocal(channels[n - 1]) for n in nonlocal_after})
        if pooling == "bdc":
            self.bdc = BDC(channels[-1], bdc_channels)

    def image_features(self, images: Tensor, local: bool, progress: Tensor | float = 1.0) -> Tensor:
        maps = self(images, progress)
        return descriptors(maps) if local else self.pooled(maps, images.dtype)

    def pooled_and_descriptors(self, images: Tensor) -> Tensor:
        maps = self(images)
        return followed_by_descriptors(self.pooled(maps, images.dtype), maps)

    def pooled(self, maps: Tensor, dtype: torch.dtype) -> Tensor:
        return self.bdc(maps, dtype) if self.pooling == "bdc" else pool(maps, self.pooling, dtype)

    def forward(
        self,
        images: Tensor,
        progress: Tensor | float = 1.0,
        before_block: Callable[[Tensor, int], Tensor] | None = None,
    ) -> Tensor:
        """before_block: from the maps that a block would get, and its number, to those that it gets."""
        maps = self.inputs(images) if self.inputs else images
        for number, block in enumerate(self.blocks, start=1):
            maps = block(before_block(maps, number) if before_block else maps)
            if self.training and number <= 2 and self.dropout:
                maps = F.dropout(maps, self.dropout)
            if self.training and number > 2 and self.dropblock:
                maps = drop_blocks(maps, self.dropblock * progress, self.dropblock_size)
            if str(number) in self.non_local:
                maps = self.non_local[str(number)](maps)
        return maps
