"""The features of a split's images: as they are tested, averaged over crops, or of augmented copies."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.hardware import autocast, default_device, uses_bf16
from fsldist.common.memory import in_batches_that_fit
from fsldist.common.parallel import ahead
from fsldist.data.augment import Augmentation
from fsldist.data.cache import decoded
from fsldist.data.manifest import Split
from fsldist.data.sampling import Rows
from fsldist.data.transforms import training_transform
from fsldist.evaluation.embedder import Embedder, images_per_batch
from fsldist.evaluation.model import Model

COPY_JITTER = 0.4
LEAST_CROP_AREA = 0.5

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Embedding:
    model: Model
    split: Split
    local: bool
    crops: int = 1
    """Views that are averaged: the tested one, its mirror image, and then random crops."""
    copy: int = 0
    """From 1 on, the number of an augmented copy, which takes the place of those views."""
    every: int = 1
    """Rows count only each n-th image of the split, and only those are decoded."""


def embed(job: Embedding, rows: Rows) -> NDArray[np.float32]:
    """[rows, positions, channels]. An image's crops depend on its number alone."""
    return in_batches_that_fit(functools.partial(_embed, job, rows), images_per_batch(job.model.size))


@torch.inference_mode()
def _embed(job: Embedding, rows: Rows, batch_size: int) -> NDArray[np.float32]:
    device = default_device()
    embedder = Embedder(job.model, job.local).tuned_for(device)
    tested = decoded(job.split, job.model.transform, job.every)
    crop_from = training_transform(job.split, job.model.size)
    if job.copy:
        augmentations = [Augmentation(crop_from, COPY_JITTER, LEAST_CROP_AREA, job.copy)]
    else:
        augmentations = [Augmentation(crop_from, 0, LEAST_CROP_AREA, 2**32 + view) for view in range(2, job.crops)]
    whole = decoded(job.split, crop_from, job.every) if augmentations else tested

    def read(start: int) -> tuple[Rows, Pixels | None, Pixels | None]:
        batch = rows[start : start + batch_size]
        return batch, None if job.copy else tested[batch], whole[batch] if augmentations else None

    def views(batch: Rows, as_tested: Pixels | None, to_crop: Pixels | None) -> Iterator[Tensor]:
        if as_tested is not None:
            yield embedder(pixels := torch.from_numpy(as_tested).to(device))
            if job.crops > 1:
                yield embedder(pixels.flip(2))
        if to_crop is not None:
            pixels, numbers = torch.from_numpy(to_crop).to(device), batch * job.every
            for augmentation in augmentations:
                crops = augmentation.of_images(numbers, job.split.shapes[numbers])
                yield embedder(pixels, torch.from_numpy(crops).to(device))

    # On the host, since those of a whole split may be too many for a GPU.
    features = torch.empty(len(rows), *job.model.feature_shape(job.local))
    starts = range(0, len(rows), batch_size)
    # fp32 on the CPU, so that a stored run scores the same on every processor.
    with autocast(device, device.type == "cuda" and uses_bf16(device, "auto")), ThreadPoolExecutor(1) as reader:
        for start, images in zip(starts, ahead(lambda start: reader.submit(read, start), starts, 1), strict=True):
            first, *others = views(*images)
            features[start : start + batch_size] = sum(others, first) / (1 + len(others)) if others else first
    return features.numpy()
