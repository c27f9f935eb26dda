"""Making probabilities mean what they say.

As in Platt's scaling, a label is believed only at (n + 1) / (n + 2), or n right answers would mean certainty. The doubt
goes to the strongest rival. The answers' weights sum to 1, and are worth `count` photos.
"""

import torch
from torch import Tensor


def calibrated_scale(logits: Tensor, labels: Tensor, weights: Tensor, count: float) -> float:
    """The factor on the logits with the least `cross_entropy`."""
    relative, expected = _relative_and_expected(logits, labels, weights, count)
    spread = float(relative.std()) or 1.0
    low, high = 1e-3 / spread, 1e4 / spread
    for _ in range(24):  # The cross-entropy is convex in the factor, so its slope has one root.
        middle = (low * high) ** 0.5
        slope = float(((relative * middle).softmax(dim=1) * relative).sum(dim=1) @ weights.to(logits)) - expected
        low, high = (low, middle) if slope > 0 else (middle, high)
    return (low * high) ** 0.5


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor, count: float) -> float:
    relative, expected = _relative_and_expected(logits, labels, weights, count)
    return float(relative.logsumexp(dim=1) @ weights.to(logits)) - expected


def _relative_and_expected(logits: Tensor, labels: Tensor, weights: Tensor, count: float) -> tuple[Tensor, float]:
    """The logits less that of the label, and their mean under what is believed."""
    relative = logits - logits.gather(1, labels[:, None])
    rival = relative.scatter(1, labels[:, None], -torch.inf).amax(dim=1)
    return relative, float(rival @ weights.to(logits)) / (count + 2)
