"""Brings each step's groups to the device, a little ahead of the step."""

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
from fsldist.training.config import Recipe
from fsldist.training.world import World

DEVICE_MEMORY_SHARE = 0.3


class Group(NamedTuple):
    """What one forward pass sees."""

    images: Tensor
    """uint8 [images, side, side, 3]."""
    augmentation: Tensor
    labels: Tensor
    progress: Tensor
    seed: int
    """For dropout."""


class Feed:
    def __init__(self, split: Split, size: int, sampler: Sampler, recipe: Recipe, world: World) -> None:
        self.shapes, self.sampler, self.recipe, self.world = split.shapes, sampler, recipe, world
        transform = training_transform(split, size)
        self.augmentation = Augmentation(transform, recipe.jitter, recipe.min_crop_area, recipe.seed)
        self.images = decoded(split, transform)
        self.resident = self._on_device_if_it_fits()

    def _on_device_if_it_fits(self) -> Tensor | None:
        device = self.world.device
        if device.type != "cuda" or self.images.nbytes > DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return None
        resident = torch.empty(self.images.shape, dtype=torch.uint8, device=device)
        for start in range(0, len(resident), 4096):
            resident[start : start + 4096] = torch.tensor(self.images[start : start + 4096])
        return resident

    def steps(self, start: int) -> Iterator[list[Group]]:
        """This worker's groups of each step from `start` on."""
        assert self.recipe.steps
        with ThreadPoolExecutor(1) as thread:
            for groups in ahead(lambda step: thread.submit(self._draw, step), range(start, self.recipe.steps), 2):
                yield [self._to_device(group) for group in groups]

    def _draw(self, step: int) -> list[Group]:
        """Host work alone: a CUDA call from this thread would break a graph's capture."""
        recipe, world = self.recipe, self.world
        assert recipe.steps and recipe.groups_per_step
        groups = []
        for index in range(step * recipe.groups_per_step, (step + 1) * recipe.groups_per_step)[
            world.rank :: world.size
        ]:
            rows, labels = self.sampler.group(index)
            arrays = (
                self.images[rows] if self.resident is None else rows,
                self.augmentation.parameters(index, self.shapes[rows]),
                labels,
                np.array(step / recipe.steps, np.float32),
            )
            images, augmentation, targets, progress = map(torch.from_numpy, arrays)
            groups.append(Group(images, augmentation, targets, progress, derived_seed(recipe.seed, "dropout", index)))
        return groups

    def _to_device(self, group: Group) -> Group:
        if self.world.device.type != "cuda":
            return group
        images, augmentation, labels, progress = (
            tensor.pin_memory().to(self.world.device, non_blocking=True) for tensor in group[:4]
        )
        return Group(
            images if self.resident is None else self.resident[images], augmentation, labels, progress, group.seed
        )
