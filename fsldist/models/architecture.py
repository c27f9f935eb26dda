"""The description from which a backbone is rebuilt. It needs no torch, so that mistakes are found at once."""

from dataclasses import dataclass
from typing import Literal

BackboneName = Literal["resnet12", "conv4"]


@dataclass(frozen=True)
class Architecture:
    backbone: BackboneName
    width: float = 1.0
    pooled_blocks: int = 3
    """How many of the four blocks, from the first on, end in a 2×2 max-pool."""
    nonlocal_after: tuple[int, ...] = ()
    """The blocks, counted from 1, that a non-local block follows."""
    dropout: float = 0.0
    dropblock: float = 0.0
    dropblock_size: int = 5

    @property
    def block_channels(self) -> list[int]:
        full = (64, 160, 320, 640) if self.backbone == "resnet12" else (64, 64, 64, 64)
        return [max(2, round(channels * self.width)) for channels in full]

    @property
    def channels(self) -> int:
        return self.block_channels[-1]

    def positions(self, size: int) -> int:
        """How many descriptors an image of `size` pixels gives."""
        return (size >> self.pooled_blocks) ** 2
