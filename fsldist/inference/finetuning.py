"""Adapting a backbone to a user's photos, where that does better on photos that it was not tuned on.

A third of each class's scenes is held back. The classifier's printed accuracy, probabilities and thresholds then come
from those alone, since the tuned backbone knows the others by heart.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.common.hardware import autocast, default_device, uses_bf16
from fsldist.common.memory import is_out_of_memory, out_of_memory
from fsldist.common.messages import progress
from fsldist.data.augment import Augmentation, Pixels
from fsldist.data.images import UnreadableImage
from fsldist.evaluation.embedding import joined
from fsldist.evaluation.model import Model, as_arrays
from fsldist.heads.base import unit
from fsldist.inference.by_class import class_sums
from fsldist.inference.decision import LEAST_TO_CALIBRATE
from fsldist.inference.embedding import embedded, tuned_extractor
from fsldist.inference.extractor import directions_of
from fsldist.inference.fitting import fitted
from fsldist.inference.folds import Folds
from fsldist.inference.limits import check_count
from fsldist.inference.photo_files import holding
from fsldist.inference.photos import Photo, Reading
from fsldist.inference.pipeline import pixel_hash
from fsldist.inference.stored import Contents
from fsldist.inference.support import Support
from fsldist.models.backbone import channels_last

HELD_BACK_EVERY = 3
BATCH = 16
SCALE = 16
LR_WITH_BATCH_NORM, LR_WITHOUT, LR_OF_CLASSES = 3e-4, 2e-5, 1e-3
WARMUP = 0.1
# Mild, and never mirrored: the evidence may be a colour, a side, or near an edge.
JITTER, LEAST_CROP_AREA = 0.1, 0.85


@dataclass(frozen=True)
class Finetuning:
    photos: int
    """Those that were held back."""
    frozen: float
    """The accuracy on them before, in percent."""
    tuned: float
    """That after."""
    kept: bool
    """Whether the classifier has the tuned backbone."""

    def __str__(self) -> str:
        verdict = (
            "The tuned backbone is kept." if self.kept else "That is no clear gain, so the backbone stays as it was."
        )
        return (
            f"Fine-tuning: from {self.frozen:.1f}% to {self.tuned:.1f}% on {self.photos:,} held-back photos. {verdict}"
        )


def in_memory(photos: Iterable[Photo], reading: Reading) -> Iterator[Photo]:
    """Each as a tensor of the input size, which can be read again and again."""
    for count, photo in enumerate(photos, start=1):
        check_count("pixels to fine-tune on", count * reading.transform.size**2)
        try:
            content: object = torch.tensor(photo.pixels(reading)).round().byte().permute(2, 0, 1)
        except UnreadableImage as error:
            content = error
        yield photo._replace(read=holding(content))


def finetuned(frozen: Contents, photos: Iterable[Photo], steps: int) -> tuple[Contents, Finetuning]:
    """The better of the two classifiers. photos: those that it was fitted on, from `in_memory`."""
    support, scenes = frozen.support, frozen.held_out.scenes
    folds = Folds.of(support.labels, scenes)
    is_held_back = (folds.places % HELD_BACK_EVERY == 0) & (folds.counts[support.labels] > 1)
    if (count := len(scenes[is_held_back].unique())) < LEAST_TO_CALIBRATE:
        raise UserError(
            f"Fine-tuning holds back a third of the photos to check itself, and needs {LEAST_TO_CALIBRATE} of those "
            f"that are no near-duplicates. There are {count}. Add photos, or leave out --finetune."
        )
    members = [member._replace(tuned_on=not held) for member, held in zip(support.members, is_held_back, strict=True)]
    readable = (photo for photo in photos if isinstance(photo.read(), Tensor))
    by_hash = {pixel_hash(photo.pixels(frozen.reading)): photo for photo in readable}
    in_order = [by_hash[member.pixel_hash]._replace(label=member.label, is_for_test=False) for member in members]
    try:
        model = _trained(frozen.model, support, in_order, ~is_held_back, steps)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise out_of_memory(error, "Lower --size, or choose a smaller --model.") from None
        raise
    again = embedded(in_order, frozen.reading, tuned_extractor(model, support.local, details=True)).to_fit

    def tried(model: Model, features: Iterable[Tensor]) -> Contents:
        marked = Support.of(zip(members, features, strict=True), support.local)
        return fitted(model, frozen.reading, frozen.head, marked, scenes, frozen.distinct_photos)

    before, after = tried(frozen.model, support.features), tried(model, (features for _, features in again))
    outcome = _compared(before, after, int(is_held_back.sum()))
    return after if outcome.kept else frozen, outcome


def _compared(before: Contents, after: Contents, photos: int) -> Finetuning:
    """A gain counts if it is more than its standard error."""
    weights, count = after.held_out.weights, float(after.held_out.effective_count)
    was_right, is_right = (
        (each.held_out.answers == each.support.labels[each.held_out.rows]).double() for each in (before, after)
    )
    gains = is_right - was_right
    error = math.sqrt(float(weights @ gains.square()) / count)
    return Finetuning(
        photos, 100 * float(weights @ was_right), 100 * float(weights @ is_right), float(weights @ gains) > error + 1e-9
    )


@torch.enable_grad()
def _trained(model: Model, support: Support, photos: list[Photo], is_used: Tensor, steps: int) -> Model:
    """AdamW on a cosine classifier that starts at the class means, so the first steps do not wreck the features."""
    device, labels, rows = default_device(), support.labels[is_used], is_used.nonzero()[:, 0]
    backbones = {name: model.backbone(name) for name in model.networks}  # In eval mode: BatchNorm keeps its statistics.
    networks, pixels = nn.ModuleList(backbones.values()), Pixels(model.size).to(device)
    channels_last(networks, device)
    classes = nn.Parameter(unit(class_sums(directions_of(support.features[rows], support.local), labels)).to(device))
    has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in networks.modules())
    groups: list[dict] = [
        {"params": networks.parameters(), "lr": LR_WITH_BATCH_NORM if has_batch_norm else LR_WITHOUT},
        {"params": [classes], "lr": LR_OF_CLASSES},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (WARMUP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
    )
    augmentation = Augmentation(model.transform, JITTER, LEAST_CROP_AREA, 0, always_resize=True)
    chances, generator = 1 / labels.bincount()[labels], torch.Generator().manual_seed(0)  # Classes count alike.
    with progress("Fine-tuning step", steps) as advance:
        for step in range(steps):
            drawn = torch.multinomial(chances, BATCH, replacement=True, generator=generator)
            images = torch.stack([torch.as_tensor(photos[row].read()) for row in rows[drawn]]).permute(0, 2, 3, 1)
            changes = augmentation.parameters(step, np.full((BATCH, 2), model.size))
            changes[:, 0] = abs(changes[:, 0])
            inputs = pixels(images.to(device), torch.from_numpy(changes).to(device))
            with autocast(device, uses_bf16(device, model.precision)):
                features = joined([each.image_features(inputs, support.local) for each in backbones.values()])
            logits = SCALE * directions_of(features, support.local) @ unit(classes).T
            optimiser.zero_grad()
            F.cross_entropy(logits, labels[drawn].to(device)).backward()
            optimiser.step()
            schedule.step()
            advance(step + 1)
    weights = {
        name: {key: t.cpu().contiguous() for key, t in each.state_dict().items()} for name, each in backbones.items()
    }
    return replace(model, weights={name: as_arrays(tensors) for name, tensors in weights.items()})
