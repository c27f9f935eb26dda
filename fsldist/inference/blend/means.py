"""The nearest class mean, where the directions in which a class's own photos differ count for less.

It suits classes of one look, from one photo to hundreds, however uneven their numbers.
"""

import torch
from torch import Tensor

from fsldist.heads.base import State, unit
from fsldist.inference.by_class import class_sums

LEAST_LIKENESS = 0.05
NO_SPREAD = 1e-9
PHOTOS_AT_ONCE = 4096


def fit(features: Tensor, labels: Tensor) -> State:
    photos, counts = features[:, 0], labels.bincount()[:, None]
    # In place or in parts, since 50,000 photos take much room.
    state = _damping((class_sums(photos, labels) / -counts)[labels].add_(photos), len(photos) - len(counts))
    whitened = torch.empty_like(photos)
    for part, of_photos in zip(whitened.split(PHOTOS_AT_ONCE), photos.split(PHOTOS_AT_ONCE), strict=True):
        part.copy_(_whitened(state, of_photos))
    means = class_sums(whitened, labels) / counts
    # The mean of many photos is nearer to any photo than that of few. Its expected length undoes that.
    likeness = _likeness_within_classes(means, counts)
    return state | {"classes": unit(means) * (likeness + (1 - likeness) / counts).sqrt()}


def logits(state: State, features: Tensor) -> Tensor:
    return _whitened(state, features[:, 0]) @ state["classes"].T


def _damping(residuals: Tensor, freedom: int) -> State:
    """The residuals' principal axes, and the share of a feature that is taken out along each.

    An axis with the sum of squares s keeps `√(λ / (s + λ))`. λ is the variance of one photo about its class.
    """
    variance = (residuals.norm(dim=1).square().sum() / max(freedom, 1)).clamp_min(NO_SPREAD)
    if len(residuals) < residuals.shape[1]:  # The smaller of the two Gram matrices will do.
        squares, mixtures = torch.linalg.eigh(residuals @ residuals.T)
        axes = unit(mixtures.T @ residuals)
    else:
        squares, columns = torch.linalg.eigh(residuals.T @ residuals)
        axes = columns.T
    return {"axes": axes, "taken out": 1 - (variance / (squares.relu() + variance)).sqrt()}


def _whitened(state: State, photos: Tensor) -> Tensor:
    return unit(photos - (photos @ state["axes"].T * state["taken out"]) @ state["axes"])


def _likeness_within_classes(means: Tensor, counts: Tensor) -> Tensor:
    """The mean cosine of two photos of one class."""
    excess = means.square().sum(dim=1, keepdim=True) * counts - 1
    return (excess.sum() / (counts - 1).sum().clamp_min(1)).clamp(LEAST_LIKENESS, 1)
