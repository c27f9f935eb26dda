"""Augmentation as batched tensor work. The host draws each image's parameters; the device applies them."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.normalisation import MEAN, STD
from fsldist.common.randomness import uniform
from fsldist.data.transforms import Transform

LUMA = (0.299, 0.587, 0.114)
MOST_STRETCH = 4 / 3
DRAWS = 8


@dataclass(frozen=True)
class Augmentation:
    transform: Transform
    jitter: float
    min_crop_area: float
    seed: int
    always_resize: bool = False

    def parameters(self, group: int, shapes: NDArray[np.int32]) -> NDArray[np.float32]:
        """[images, 7]: a crop's half-extents and centre in [-1, 1], then three colour factors.

        shapes: [images, 2], each image's width and height before it was cached as a square.
        """
        return self._from_draws(uniform(self.seed, "augment", group, len(shapes) * DRAWS).reshape(-1, DRAWS), shapes)

    def of_images(self, rows: NDArray[np.int64], shapes: NDArray[np.int32]) -> NDArray[np.float32]:
        """As `parameters`, drawn for each image by its number and not by its place in a group."""
        return self._from_draws(uniform(self.seed, "augment an image", rows, DRAWS), shapes)

    def _from_draws(self, draws: NDArray[np.float64], shapes: NDArray[np.int32]) -> NDArray[np.float32]:
        size, side = self.transform.size, self.transform.side
        place, area, stretch, flip, colour = np.split(draws, [2, 3, 4, 5], axis=1)

        # A random resized crop, drawn in the original's proportions, as shares of its sides.
        area = self.min_crop_area + (1 - self.min_crop_area) * area
        aspect = MOST_STRETCH ** ((2 * stretch - 1) * np.array([0.5, -0.5]))
        extent = np.sqrt(area * shapes.prod(axis=1, keepdims=True)) * aspect / shapes
        extent /= np.maximum(extent.max(axis=1, keepdims=True), 1)
        corner = place * (1 - extent)

        # An image of the input size is shifted by whole pixels instead: a padded crop.
        padding = 4 if size <= 32 else 8
        is_exact = (shapes == size).all(axis=1, keepdims=True) & (not self.always_resize)
        extent = np.where(is_exact, size / side, extent)
        corner = np.where(is_exact, (np.floor(place * (2 * padding + 1)) - padding) / side, corner)

        centre = 2 * corner + extent - 1
        extent[:, :1] *= np.where(flip < 0.5, -1, 1)
        return np.hstack([extent, centre, 1 + self.jitter * (2 * colour - 1)]).astype(np.float32)


class Pixels(torch.nn.Module):
    """uint8 images [images, side, side, 3] to network inputs [images, 3, size, size], channels-last."""

    mean: Tensor
    std: Tensor
    luma: Tensor
    ticks: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # Buffers, since a CUDA graph cannot capture a copy from the host.
        for name, values in (("mean", MEAN), ("std", STD), ("luma", LUMA)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)
        self.register_buffer("ticks", (2 * torch.arange(size) + 1) / size - 1, persistent=False)

    def forward(self, images: Tensor, parameters: Tensor | None = None) -> Tensor:
        pixels = images.permute(0, 3, 1, 2) / 255
        if parameters is not None:
            pixels = self._recolour(self._crop(pixels, parameters[:, :4]), parameters[:, 4:])
        return ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def viewable(self, inputs: Tensor) -> Tensor:
        return (inputs * self.std + self.mean).clamp(0, 1)

    def _crop(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        half_width, half_height, x, y = boxes[:, :, None, None].unbind(1)
        grid = torch.broadcast_tensors(x + half_width * self.ticks, y + half_height * self.ticks[:, None])
        return F.grid_sample(pixels, torch.stack(grid, dim=-1), padding_mode="zeros", align_corners=False)

    def _recolour(self, pixels: Tensor, factors: Tensor) -> Tensor:
        brightness, contrast, saturation = factors[:, :, None, None, None].unbind(1)
        pixels = (pixels * brightness).clamp(0, 1)
        pixels = torch.lerp(self._grey(pixels).mean(dim=(2, 3), keepdim=True), pixels, contrast).clamp(0, 1)
        return torch.lerp(self._grey(pixels), pixels, saturation).clamp(0, 1)

    def _grey(self, pixels: Tensor) -> Tensor:
        return (pixels * self.luma).sum(dim=1, keepdim=True)
