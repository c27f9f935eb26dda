"""What a classifier's held-out photos give it: the scale of its logits, and its thresholds for unknown photos."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads.base import Head
from fsldist.inference.calibration import calibrated_scale
from fsldist.inference.trials import Answers, Trials

LEAST_TO_CALIBRATE = 10
MOST_LOGITS_TO_CALIBRATE = 1 << 22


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


def hold_out(head: Head, trials: Trials) -> HeldOut:
    """Where all logits together would be too many, the scale comes from a sample, and a second pass applies it."""
    plan = trials.sample(MOST_LOGITS_TO_CALIBRATE // len(trials.folds.counts))
    sample, count, scale = trials.all_answers(head, plan), trials.folds.effective_count(), 1.0
    if len(trials.scenes[sample.rows].unique()) >= LEAST_TO_CALIBRATE:
        scale = calibrated_scale(sample.logits, trials.labels[sample.rows], trials.weights(sample), count)

    def without_logits(some: Answers) -> tuple[Tensor, ...]:
        probabilities = (some.logits * scale).softmax(dim=1)
        own = probabilities.gather(1, trials.labels[some.rows, None])[:, 0]
        return some.rows, some.stands_in, some.familiarity, own, *probabilities.max(dim=1)

    parts = map(without_logits, [sample] if plan is trials.plan else trials.answers(head, trials.plan))
    rows, stands_in, familiarity, own, best, answers = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
    return HeldOut(
        rows=rows,
        answers=answers,
        answer_probability=best,
        own_probability=own,
        familiarity=familiarity,
        stands_in=stands_in,
        weights=trials.folds.weights(rows, stands_in, answers),
        effective_count=torch.tensor(count, dtype=torch.float64),
        scenes=trials.scenes,
        scale=torch.tensor(scale),
    )
