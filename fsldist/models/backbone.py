"""What every backbone takes and returns."""

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """`forward` takes normalised images [images, 3, size, size] to maps [images, channels, height, width]."""

    def feature_maps(self, images: Tensor, progress: Tensor | float = 1.0) -> Tensor:
        """progress: the share of training that is done, for what ramps up with it."""
        return self(images)

    def image_features(self, images: Tensor, local: bool, progress: Tensor | float = 1.0) -> Tensor:
        """[images, positions, channels]. With `local` the positions are the map's; without, there is one."""
        maps = self.feature_maps(images, progress)
        return descriptors(maps) if local else maps.mean(dim=(2, 3), dtype=images.dtype)[:, None]


def channels_last(model: nn.Module, device: torch.device) -> None:
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def descriptors(maps: Tensor) -> Tensor:
    """[images, channels, height, width] to [images, positions, channels]: no copy if channels-last."""
    return maps.flatten(2).mT
