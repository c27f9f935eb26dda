"""The description from which a backbone is rebuilt. It needs no torch, so that mistakes are found at once."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from fsldist.common.errors import unknown
from fsldist.common.plugins import Plugin, own_plugins

SHIPPED_BACKBONES = ["resnet12", "conv4"]
TIMM = "timm:"


def own_backbone(name: str) -> Plugin:
    own = own_plugins("fsldist_backbones", SHIPPED_BACKBONES)
    if name not in own:
        raise unknown("backbone", name, [*SHIPPED_BACKBONES, *own, f"{TIMM}NAME"])
    return own[name]


@dataclass(frozen=True)
class Architecture:
    backbone: str
    """A shipped one, `timm:NAME`, or the name of a user's file."""
    width: float = 1.0
    pooled_blocks: int = 3
    """How many of the four blocks, from the first on, end in a 2×2 max-pool."""
    nonlocal_after: tuple[int, ...] = ()
    """The blocks, counted from 1, that a non-local block follows."""
    dropout: float = 0.0
    dropblock: float = 0.0
    dropblock_size: int = 5
    pretrained: dict[str, Any] | None = None
    """What rebuilds a timm model."""

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """How a timm model wants its images cropped and resized. None: as every other backbone gets them."""
        return (self.pretrained or {}).get("preprocessing")

    @property
    def block_channels(self) -> list[int]:
        full = (64, 160, 320, 640) if self.backbone == "resnet12" else (64, 64, 64, 64)
        return [max(2, round(channels * self.width)) for channels in full]

    def shape(self, size: int, local: bool = True) -> tuple[int, int]:
        """(positions, channels) of the features of an image of `size` pixels."""
        if self.backbone in SHIPPED_BACKBONES:
            return (size >> self.pooled_blocks) ** 2 if local else 1, self.block_channels[-1]
        from fsldist.models.building import measured_shape

        return measured_shape(json.dumps(asdict(self)), size, local)
