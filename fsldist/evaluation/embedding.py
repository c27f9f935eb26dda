"""The features of a split's images: as they are tested, averaged over crops, or of augmented copies."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.hardware import autocast, default_device, uses_bf16
from fsldist.data.augment import Augmentation
from fsldist.data.cache import decoded
from fsldist.data.manifest import Split
from fsldist.data.sampling import Rows
from fsldist.data.transforms import training_transform
from fsldist.evaluation.embedder import Embedder, images_per_batch
from fsldist.evaluation.model import Model

COPY_JITTER = 0.4
LEAST_CROP_AREA = 0.5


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


@torch.inference_mode()
def embed(job: Embedding, rows: Rows) -> NDArray[np.float32]:
    """[rows, positions, channels]. An image's crops depend on its number alone."""
    size, device = job.model.size, default_device()
    embedder = Embedder(job.model, job.local).tuned_for(device)
    tested = decoded(job.split, job.model.transform, job.every)
    crop_from = training_transform(job.split, size)
    if job.copy:
        augmentations = [Augmentation(crop_from, COPY_JITTER, LEAST_CROP_AREA, job.copy)]
    else:
        augmentations = [Augmentation(crop_from, 0, LEAST_CROP_AREA, 2**32 + view) for view in range(2, job.crops)]
    whole = decoded(job.split, crop_from, job.every) if augmentations else tested

    def views(batch: Rows) -> list[Tensor]:
        found = []
        if not job.copy:
            pixels = torch.from_numpy(tested[batch]).to(device)
            found = [embedder(pixels)] + ([embedder(pixels.flip(2))] if job.crops > 1 else [])
        for augmentation in augmentations:
            crops = augmentation.of_images(batch * job.every, job.split.shapes[batch * job.every])
            found.append(embedder(torch.from_numpy(whole[batch]).to(device), torch.from_numpy(crops).to(device)))
        return found

    features = torch.empty(len(rows), *job.model.feature_shape(job.local), device=device)
    count = images_per_batch(size)
    # fp32 on the CPU, so that a stored run scores the same on every processor.
    with autocast(device, device.type == "cuda" and uses_bf16(device, "auto")):
        for start in range(0, len(rows), count):
            first, *others = views(rows[start : start + count])
            features[start : start + count] = sum(others, first) / (1 + len(others)) if others else first
    return features.cpu().numpy()
