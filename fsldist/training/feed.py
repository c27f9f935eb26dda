"""Draws each step's groups, a little ahead of the step."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsldist.common.parallel import ahead
from fsldist.common.randomness import derived_seed
from fsldist.data.augment import Augmentation
from fsldist.data.cache import decoded
from fsldist.data.manifest import Split
from fsldist.data.sampling import Sampler
from fsldist.data.transforms import training_transform
from fsldist.settings.recipe import Recipe
from fsldist.training.world import World

DEVICE_MEMORY_SHARE = 0.3
UPLOAD_BYTES = 1 << 26
STEPS_AHEAD = 2


class Group(NamedTuple):
    """What one forward pass sees, in the host's memory."""

    images: Tensor
    """uint8 [images, side, side, 3] or, where the GPU holds all images, their numbers."""
    augmentation: Tensor
    labels: Tensor
    progress: Tensor
    seed: int
    """For dropout."""

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.images, self.augmentation, self.labels, self.progress


class Feed:
    def __init__(self, split: Split, size: int, sampler: Sampler, recipe: Recipe, world: World) -> None:
        assert recipe.steps and recipe.groups_per_step
        self.steps, self.groups_per_step, self.seed = recipe.steps, recipe.groups_per_step, recipe.seed
        self.size, self.shapes, self.sampler, self.world = size, split.shapes, sampler, world
        transform = training_transform(split, size)
        self.augmentation = Augmentation(
            transform, recipe.jitter, recipe.min_crop_area, recipe.seed, recipe.always_resize
        )
        self.images = decoded(split, transform)
        self.resident = self._on_device_if_it_fits()

    def _on_device_if_it_fits(self) -> Tensor | None:
        device, count = self.world.device, len(self.images)
        if device.type != "cuda" or self.images.nbytes > DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return None
        resident = torch.empty(self.images.shape, dtype=torch.uint8, device=device)
        at_once = max(1, count * UPLOAD_BYTES // self.images.nbytes)
        for start in range(0, count, at_once):
            rows = np.arange(start, min(start + at_once, count))
            resident[start : start + at_once] = torch.from_numpy(self.images[rows])
        return resident

    def pixels_of(self, images: Tensor) -> Tensor:
        """Of a group's `images`, once they are on the device."""
        return images if self.resident is None else self.resident[images]

    def own_groups(self, step: int) -> range:
        """The numbers of this worker's groups in a step."""
        first = step * self.groups_per_step
        return range(first + self.world.rank, first + self.groups_per_step, self.world.size)

    def from_step(self, start: int) -> Iterator[list[Group]]:
        """This worker's groups of each step."""

        def draw(step: int) -> list[Group]:
            return [self.group(number) for number in self.own_groups(step)]

        with ThreadPoolExecutor(1) as thread:
            yield from ahead(lambda step: thread.submit(draw, step), range(start, self.steps), STEPS_AHEAD)

    def last_group(self) -> Group:
        return self.group(self.steps * self.groups_per_step - 1)

    def group(self, number: int) -> Group:
        rows, labels = self.sampler.group(number)
        arrays = (
            self.images[rows] if self.resident is None else rows,
            self.augmentation.parameters(number, self.shapes[rows]),
            labels,
            np.array(number // self.groups_per_step / self.steps, np.float32),
        )
        images, augmentation, targets, progress = map(torch.from_numpy, arrays)
        return Group(images, augmentation, targets, progress, derived_seed(self.seed, "dropout", number))
