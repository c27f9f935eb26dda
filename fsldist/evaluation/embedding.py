"""From pixels to features: of images as they are tested, averaged over crops, or of augmented copies."""

import functools
import statistics
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsldist.common.hardware import autocast, default_device, usable_gpus, uses_bf16, without_tf32
from fsldist.common.memory import in_batches_that_fit
from fsldist.common.parallel import ahead
from fsldist.data.augment import Augmentation, Pixels
from fsldist.data.cache import decoded
from fsldist.data.manifest import Split
from fsldist.data.sampling import Rows
from fsldist.data.transforms import training_transform
from fsldist.evaluation.model import Model
from fsldist.heads.base import unit
from fsldist.models.architecture import SHIPPED_BACKBONES, build_backbones
from fsldist.models.backbone import channels_last
from fsldist.models.conv_norm import fold_batch_norm
from fsldist.models.packed_layers import pack_layers

COPY_JITTER = 0.4
LEAST_CROP_AREA = 0.5

Frames = NDArray[np.uint8]


class Embedder(nn.Module):
    """Images [images, side, side, 3], from 0 to 255, to features [images, positions, channels], in fp32.

    With `local` the positions are the feature map's; without, there is one.
    """

    def __init__(self, model: Model, local: bool, unit_length: bool = False) -> None:
        """With `unit_length`, pooled features have it, so that one head's settings suit any backbone."""
        super().__init__()
        self.local, self.unit_length = local, unit_length and not local
        self.bf16 = False
        self.pixels = Pixels(model.size)
        self.backbones = {name: model.backbone(name) for name in model.networks}
        self.networks = nn.ModuleList(self.backbones.values())  # By number: the exporter cannot spell `.global`.
        fold_batch_norm(self.eval())
        self.requires_grad_(False)

    def tuned_for(self, device: torch.device, bf16: bool = False) -> Self:
        """For inference alone: it may then have no gradient, and cannot be exported."""
        channels_last(self, device)
        self.bf16 = bf16
        if device.type == "cpu":
            pack_layers(self, bf16)
        return self

    def forward(self, images: Tensor, augmentation: Tensor | None = None) -> Tensor:
        inputs = self.pixels(images, augmentation)
        with autocast(inputs.device, True) if self.bf16 else without_tf32(inputs.is_cuda):
            features = self.features(inputs)
        return unit(joined(features)) if self.unit_length else joined(features)

    def features(self, inputs: Tensor) -> list[Tensor]:
        """Of each network."""
        return [backbone.image_features(inputs, self.local) for backbone in self.backbones.values()]


def joined(features: list[Tensor]) -> Tensor:
    """In fp32. Each of several networks has unit length first, so that all count alike."""
    return features[0].float() if len(features) == 1 else torch.cat([unit(each.float()) for each in features], dim=2)


def images_per_batch(size: int) -> int:
    """On the CPU, few enough that the activations stay in cache."""
    return max(1, (1 << 22 if usable_gpus() else 1 << 16) // size**2)


def images_at_once(model: Model) -> int:
    """Of a whole split. Winograd's larger weights are read once for each batch, so on the CPU ours take more."""
    is_ours = all(network.backbone in SHIPPED_BACKBONES for network in model.networks.values())
    return images_per_batch(model.size) * (4 if is_ours and not usable_gpus() else 1)


@dataclass(frozen=True)
class FeatureRequest:
    model: Model
    split: Split
    local: bool
    crops: int = 1
    """Views that are averaged: the tested one, its mirror image, and then random crops."""
    copy: int = 0
    """From 1 on, the number of an augmented copy, which takes the place of those views."""
    every: int = 1
    """Rows count only each n-th image of the split, and only those are decoded."""


def precision_here(model: Model, _part: object = None) -> str:
    """Of the networks at test. On a CPU only timm's get bf16, so that our own score the same on every processor."""
    device = default_device()
    may_be_bf16 = model.precision != "fp32" and (device.type == "cuda" or model.is_from_timm)
    return "bf16" if may_be_bf16 and uses_bf16(device, "auto") else "fp32"


def embed(job: FeatureRequest, rows: Rows) -> NDArray[np.float32]:
    """[rows, positions, channels]. An image's crops depend on its number alone."""
    return in_batches_that_fit(functools.partial(_embed, job, rows), images_at_once(job.model))


@torch.inference_mode()
def _embed(job: FeatureRequest, rows: Rows, batch_size: int) -> NDArray[np.float32]:
    device = default_device()
    embedder = Embedder(job.model, job.local).tuned_for(device, precision_here(job.model) == "bf16")
    tested = decoded(job.split, job.model.transform, job.every)
    crop_from = training_transform(job.split, job.model.size)
    if job.copy:
        augmentations = [Augmentation(crop_from, COPY_JITTER, LEAST_CROP_AREA, job.copy)]
    else:
        augmentations = [Augmentation(crop_from, 0, LEAST_CROP_AREA, 2**32 + view) for view in range(2, job.crops)]
    whole = decoded(job.split, crop_from, job.every) if augmentations else tested

    def read(start: int) -> tuple[Rows, Frames | None, Frames | None]:
        batch = rows[start : start + batch_size]
        return batch, None if job.copy else tested[batch], whole[batch] if augmentations else None

    def views(batch: Rows, as_tested: Frames | None, to_crop: Frames | None) -> Iterator[Tensor]:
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
    with ThreadPoolExecutor(1) as reader:
        for start, images in zip(starts, ahead(lambda start: reader.submit(read, start), starts, 1), strict=True):
            first, *others = views(*images)
            features[start : start + batch_size] = sum(others, first) / (1 + len(others)) if others else first
    return features.numpy()


@torch.inference_mode()
def cost(model: Model) -> dict[str, float]:
    """Its backbones' parameters, and the median time to embed an image in fp32, in batches, on this machine."""
    device = default_device()
    embedder = Embedder(model, local=False).tuned_for(device)
    images = torch.zeros(images_at_once(model), model.size, model.size, 3, dtype=torch.uint8, device=device)
    seconds = statistics.median(timeit.repeat(lambda: embedder(images).cpu(), number=1, repeat=11))
    parameters = sum(parameter.numel() for parameter in build_backbones(model.networks).parameters())
    return {"parameters": parameters, "milliseconds_an_image": 1000 * seconds / len(images)}
