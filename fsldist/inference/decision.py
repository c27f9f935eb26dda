"""From features to answers: a head on a support set, with the scale and the thresholds of its held-out photos."""

import functools
import math
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head, State, class_means, unit
from fsldist.inference.folds import Folds
from fsldist.inference.support import Support

LEAST_TO_CALIBRATE = 10


@dataclass(frozen=True)
class FittedHead:
    head: Head
    state: State
    directions: Tensor
    """[classes, channels]: of each class's mean pooled feature."""

    @classmethod
    def on(cls, head: Head, features: Tensor, labels: Tensor) -> "FittedHead":
        members = labels[None, :, None] == torch.arange(int(labels.max()) + 1, device=labels.device)
        head.check(members, features.shape[1])
        directions = unit(class_means(unit(features.mean(dim=1))[None], members))[0]
        with torch.set_grad_enabled(head.needs_gradients):
            state = head.condition(features[None], members)
        return cls(head, {name: tensor.detach() for name, tensor in state.items()}, directions)

    def logits(self, features: Tensor) -> Tensor:
        with torch.enable_grad() if self.head.needs_gradients else nullcontext():
            return self.head.classify(self.state, features[None])[0].detach()

    def familiarity(self, features: Tensor) -> Tensor:
        """The cosine to the nearest class, by which a photo of no class is told."""
        return (unit(features.mean(dim=1)) @ self.directions.T).amax(dim=1)


@dataclass(frozen=True)
class HeldOut:
    """What the classifier makes of its own photos when neither they nor their near-duplicates are in it.

    The fields up to `weights` have an entry for each answer. A photo that stands in has several.
    """

    rows: Tensor
    answers: Tensor
    answer_probability: Tensor
    own_probability: Tensor
    familiarity: Tensor
    stands_in: Tensor
    """Whether the photo's class was cut to one scene, in place of the classes that have no more."""
    weights: Tensor
    """They sum to 1."""
    effective_count: Tensor
    scenes: Tensor
    """[photos]: for each, the first row of its near-duplicates."""
    scale: Tensor
    """What multiplies the logits."""

    @functools.cached_property
    def tried_scenes(self) -> int:
        return len(self.scenes[self.rows].unique())

    @property
    def is_calibrated(self) -> bool:
        return self.tried_scenes >= LEAST_TO_CALIBRATE

    def can_reject(self, rate: float) -> bool:
        photos, scenes = _needed(rate)
        return len(self.rows.unique()) >= photos and self.tried_scenes >= scenes

    def threshold(self, rate: float) -> float:
        """A new photo of a known class falls below the j-th lowest of n like it with a chance of j / (n + 1).

        With weights, n is their effective count, and j - 1 is n times the weight below.
        """
        if not 0 < rate < 1:
            raise UserError(f"The rate of false rejections must lie between 0 and 1, such as 0.05, not {rate}.")
        photos, scenes = _needed(rate)
        if not self.can_reject(rate):
            raise UserError(
                f"A rate of {rate:g} needs {photos} photos in classes of two or more, of which {scenes} are no "
                f"near-duplicates of each other. The classifier has {len(self.rows.unique())} and {self.tried_scenes}. "
                "Add photos, or allow a higher rate."
            )
        values, order = self.familiarity.sort()
        if self.tried_scenes < photos:  # Even the lowest would reject too many.
            return min(float(values[0]), self._normal_bound(rate / 2))  # Half, as the real tail is heavier.
        count, weights = float(self.effective_count), self.weights[order]
        is_within = count * (weights.cumsum(0) - weights) + 1 <= rate * (count + 1) + 1e-6
        return float(values[max(int(is_within.sum()), 1) - 1])

    def _normal_bound(self, rate: float) -> float:
        """Student's prediction bound: what a new familiarity falls below at that rate, if they are normal."""
        from scipy.special import stdtrit  # SciPy is imported late, as most of `predict` does without.

        values, count = self.familiarity.double(), self.tried_scenes
        mean = self.weights @ values
        deviation = (self.weights @ (values - mean).square() * (count + 1) / (count - 1)).sqrt()
        return float(mean + stdtrit(count - 1, rate) * deviation)


def _needed(rate: float) -> tuple[int, int]:
    """Left-out photos and scenes. With half as many scenes, the rate is at most doubled whatever their distribution."""
    return math.ceil(1 / rate - 1e-9) - 1, math.ceil(0.5 / rate - 1e-9) - 1


def hold_out(head: Head, support: Support, scenes: Tensor, device: torch.device) -> HeldOut:
    features, labels = support.features.to(device), support.labels.to(device)
    folds = Folds.of(support.labels, scenes)
    plan = list(folds)
    rows = torch.tensor([row for fold in plan for row in fold.tried.tolist()], dtype=torch.long)
    stands_in = torch.tensor([fold.stands_in for fold in plan for _ in range(len(fold.tried))], dtype=torch.bool)
    logits, familiarity = features.new_zeros(len(rows), len(folds.counts)), features.new_zeros(len(rows))
    done = 0
    for fold in plan:
        kept, tried, part = ~fold.left_out, features[fold.tried], slice(done, done + len(fold.tried))
        rest = FittedHead.on(head, features[kept], labels[kept])
        logits[part], familiarity[part], done = rest.logits(tried), rest.familiarity(tried), part.stop
    if not logits.isfinite().all():
        raise UserError("The head gives logits that are not finite.")
    truth, count = labels[rows], folds.effective_count()
    weights = folds.weights(rows, stands_in, logits.argmax(dim=1).cpu())
    is_calibrated = len(scenes[rows].unique()) >= LEAST_TO_CALIBRATE
    scale = calibrated_scale(logits, truth, weights.to(logits), count) if is_calibrated else 1.0
    probabilities = (logits * scale).softmax(dim=1)
    best, answers = probabilities.max(dim=1)
    return HeldOut(
        rows=rows,
        answers=answers.cpu(),
        answer_probability=best.cpu(),
        own_probability=probabilities.gather(1, truth[:, None])[:, 0].cpu(),
        familiarity=familiarity.cpu(),
        stands_in=stands_in,
        weights=weights,
        effective_count=torch.tensor(count, dtype=torch.float64),
        scenes=scenes,
        scale=torch.tensor(scale),
    )


def calibrated_scale(logits: Tensor, labels: Tensor, weights: Tensor, count: float) -> float:
    """The factor on the logits with the least cross-entropy. The weights sum to 1, and are worth `count` photos.

    As in Platt's scaling, a label is believed only at (n + 1) / (n + 2), or n right answers would mean certainty.
    The doubt goes to the strongest rival.
    """
    own = logits.gather(1, labels[:, None])
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(dim=1, keepdim=True)
    relative, doubt = logits - own, 1 / (count + 2)
    expected = doubt * float((rival - own)[:, 0] @ weights)
    spread = float(relative.std()) or 1.0
    low, high = 1e-3 / spread, 1e4 / spread
    for _ in range(24):  # The cross-entropy is convex in the factor, so its slope has one root.
        middle = (low * high) ** 0.5
        slope = float(((relative * middle).softmax(dim=1) * relative).sum(dim=1) @ weights) - expected
        low, high = (low, middle) if slope > 0 else (middle, high)
    return (low * high) ** 0.5
