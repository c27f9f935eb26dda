"""From features to answers: a head on a support set, with the scale and the thresholds of its held-out photos."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, State, class_means, unit
from fsldist.inference.support import Support

MOST_FOLDS = 20
LEAST_TO_CALIBRATE = 10


@dataclass(frozen=True)
class Conditioned:
    head: Head
    state: State
    directions: Tensor
    """[classes, channels]: of each class's mean pooled feature."""

    @classmethod
    def on(cls, head: Head, features: Tensor, labels: Tensor) -> "Conditioned":
        members = labels[None, :, None] == torch.arange(int(labels.max()) + 1, device=labels.device)
        head.check(members, features.shape[1])
        directions = unit(class_means(unit(features.mean(dim=1))[None], members))[0]
        return cls(head, head.condition(features[None], members), directions)

    def logits(self, features: Tensor) -> Tensor:
        return self.head.classify(self.state, features[None])[0]

    def familiarity(self, features: Tensor) -> Tensor:
        """The cosine to the nearest class, by which a photo of no class is told."""
        return (unit(features.mean(dim=1)) @ self.directions.T).amax(dim=1)


@dataclass(frozen=True)
class HeldOut:
    """What the classifier makes of its own photos when they are not in it. A class's only photo cannot be tried."""

    rows: Tensor
    answers: Tensor
    answer_probability: Tensor
    own_probability: Tensor
    familiarity: Tensor
    scale: Tensor
    """What multiplies the logits."""

    @property
    def is_calibrated(self) -> bool:
        return len(self.rows) >= LEAST_TO_CALIBRATE

    def can_reject(self, rate: float) -> bool:
        return rate * (len(self.rows) + 1) >= 1 - 1e-9

    def threshold(self, rate: float) -> float:
        """A new photo of a known class falls below the j-th lowest of n like it with a chance of j / (n + 1)."""
        if not 0 < rate < 1:
            raise UserError(f"The rate of false rejections must lie between 0 and 1, such as 0.05, not {rate}.")
        if not self.can_reject(rate):
            raise UserError(
                f"A rate of {rate:g} needs {math.ceil(1 / rate - 1e-9) - 1} photos in classes of two or more, and the "
                f"classifier has {len(self.rows)}. Add photos, or allow a higher rate."
            )
        return float(self.familiarity.sort().values[int(rate * (len(self.rows) + 1) + 1e-9) - 1])


def hold_out(head: Head, support: Support, device: torch.device) -> HeldOut:
    """One photo of each class is left out at a time: one alone would put its class at a disadvantage."""
    features, labels = support.features.to(device), support.labels.to(device)
    counts = labels.bincount()
    place = torch.arange(len(labels), device=device) - (counts.cumsum(0) - counts)[labels]
    folds = torch.where(counts[labels] > 1, place % MOST_FOLDS, -1)
    logits, familiarity = features.new_zeros(len(labels), len(counts)), features.new_zeros(len(labels))
    for fold in range(int(folds.max()) + 1):
        out = folds == fold
        rest = Conditioned.on(head, features[~out], labels[~out])
        logits[out], familiarity[out] = rest.logits(features[out]), rest.familiarity(features[out])
    rows = (folds >= 0).nonzero()[:, 0]
    logits, truth = logits[rows], labels[rows]
    if not logits.isfinite().all():
        raise UserError("The head gives logits that are not finite.")
    scale = calibrated_scale(logits, truth) if len(rows) >= LEAST_TO_CALIBRATE else 1.0
    probabilities = (logits * scale).softmax(dim=1)
    best, answers = probabilities.max(dim=1)
    found = rows, answers, best, probabilities.gather(1, truth[:, None])[:, 0], familiarity[rows], torch.tensor(scale)
    return HeldOut(*(tensor.cpu() for tensor in found))


def calibrated_scale(logits: Tensor, labels: Tensor) -> float:
    """The factor on the logits with the least cross-entropy.

    As in Platt's scaling, a label is believed only at (n + 1) / (n + 2), or n right answers would mean certainty.
    The doubt goes to the strongest rival.
    """
    own = logits.gather(1, labels[:, None])
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(dim=1, keepdim=True)
    relative, doubt = logits - own, 1 / (len(labels) + 2)
    expected = doubt * float((rival - own).mean())
    spread = float(relative.std()) or 1.0
    low, high = 1e-3 / spread, 1e4 / spread
    for _ in range(24):  # The cross-entropy is convex in the factor, so its slope has one root.
        middle = (low * high) ** 0.5
        slope = float(((relative * middle).softmax(dim=1) * relative).sum(dim=1).mean()) - expected
        low, high = (low, middle) if slope > 0 else (middle, high)
    return (low * high) ** 0.5
