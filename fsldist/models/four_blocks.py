"""ResNet-12 and Conv-4: four blocks each, from images to feature maps."""

import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.models.architecture import Architecture
from fsldist.models.backbone import Backbone
from fsldist.models.conv_norm import ConvNorm
from fsldist.models.dropblock import drop_blocks
from fsldist.models.non_local import NonLocal


class ResidualBlock(nn.Module):
    slope = 0.1

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3)
        self.second = ConvNorm(outputs, outputs, 3)
        self.third = ConvNorm(outputs, outputs, 3)
        self.shortcut = ConvNorm(inputs, outputs, 1)
        for layer in (self.first, self.second, self.third, self.shortcut):
            nn.init.kaiming_normal_(layer.conv.weight, self.slope, mode="fan_out")

    def forward(self, maps: Tensor) -> Tensor:
        inner = F.leaky_relu_(self.second(F.leaky_relu_(self.first(maps), self.slope)), self.slope)
        return self.third(inner).add_(self.shortcut(maps))


class ConvBlock(nn.Module):
    slope = 0.2

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = ConvNorm(inputs, outputs, 3)
        nn.init.normal_(self.layer.conv.weight, std=0.02)

    def forward(self, maps: Tensor) -> Tensor:
        return self.layer(maps)


class FourBlocks(Backbone):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        block = ResidualBlock if architecture.backbone == "resnet12" else ConvBlock
        channels = architecture.block_channels
        self.slope = block.slope
        self.blocks = nn.ModuleList(map(block, [3, *channels[:-1]], channels))
        self.non_local = nn.ModuleDict({str(n): NonLocal(channels[n - 1]) for n in architecture.nonlocal_after})

    def feature_maps(self, images: Tensor, progress: Tensor | float = 1.0) -> Tensor:
        return self(images, progress)

    def forward(self, maps: Tensor, progress: Tensor | float = 1.0) -> Tensor:
        settings = self.architecture
        for number, block in enumerate(self.blocks, start=1):
            maps = block(maps)
            if number <= settings.pooled_blocks:
                maps = F.max_pool2d(maps, 2)
            # After the pool: the activation is monotonic, so this is the same at a quarter of the work.
            maps = F.leaky_relu_(maps, self.slope)
            if self.training and number <= 2 and settings.dropout:
                maps = F.dropout(maps, settings.dropout)
            if self.training and number > 2 and settings.dropblock:
                maps = drop_blocks(maps, settings.dropblock * progress, settings.dropblock_size)
            if str(number) in self.non_local:
                maps = self.non_local[str(number)](maps)
        return maps
