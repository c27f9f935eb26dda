"""What every backbone takes and returns."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.common.normalisation import MEAN, STD

Pooling = Literal["mean", "max", "flatten"]
"""Those that have no weights."""
NEEDS_MAPS = (
    "This needs feature maps, and the backbone returns one vector an image. "
    "Choose a head on pooled features, such as prototypes, or let the backbone return [N, channels, height, width]."
)


class Backbone(nn.Module):
    """`forward` takes normalised images [images, 3, size, size] to maps [images, channels, height, width].

    It may return vectors [images, channels] instead, which serve only the heads on pooled features.
    """

    def image_features(self, images: Tensor, local: bool, progress: Tensor | float = 1.0) -> Tensor:
        """[images, positions, channels]. With `local` the positions are the map's; without, there is one.

        progress: the share of training that is done, for what ramps up with it.
        """
        output = self(images)
        if output.ndim == 4:
            return descriptors(output) if local else pool(output, "mean", images.dtype)
        if local:
            raise UserError(NEEDS_MAPS)
        return output.to(images.dtype)[:, None]

    def pooled_and_descriptors(self, images: Tensor) -> Tensor:
        """[images, 1 + positions, channels], from one pass. A backbone that cannot gives the pooled feature alone."""
        return self.image_features(images, local=False)


def followed_by_descriptors(pooled: Tensor, maps: Tensor) -> Tensor:
    """As `Backbone.pooled_and_descriptors`."""
    return torch.cat([pooled, descriptors(maps)], dim=1) if pooled.shape[2] == maps.shape[1] else pooled


class Renormalise(nn.Module):
    """From fsldist's normalisation of images to the one that a network from elsewhere was trained with."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        ours, theirs = torch.tensor([MEAN, STD])[..., None, None], torch.tensor([mean, std])[..., None, None]
        self.register_buffer("scale", ours[1] / theirs[1], persistent=False)
        self.register_buffer("shift", (ours[0] - theirs[0]) / theirs[1], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift


class PlainBackbone(Backbone):
    """A user's ordinary module. It is kept out of the channels-last layout, in which `x.view(len(x), -1)` fails."""

    def __init__(self, model: nn.Module, inputs: Renormalise | None) -> None:
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, images: Tensor) -> Tensor:
        return self.model((self.inputs(images) if self.inputs else images).contiguous())


def channels_last(model: nn.Module, device: torch.device) -> None:
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in model.modules():
        if isinstance(module, PlainBackbone):
            module.to(memory_format=torch.contiguous_format)


def descriptors(maps: Tensor) -> Tensor:
    """[images, channels, height, width] to [images, positions, channels]: no copy if channels-last."""
    return maps.flatten(2).mT


def pool(maps: Tensor, pooling: Pooling, dtype: torch.dtype) -> Tensor:
    """[images, channels, height, width] to [images, 1, features]."""
    if pooling == "mean":
        return descriptors(maps).mean(dim=1, keepdim=True, dtype=dtype)  # So its gradient is channels-last.
    vectors = maps.amax(dim=(2, 3)) if pooling == "max" else maps.flatten(1)
    return vectors.to(dtype)[:, None]
