"""Adam for heads that work out their own gradients. It is the same for any batch of episodes."""

from collections.abc import Callable

import torch
from torch import Tensor

from fsldist.heads.base import length, unit

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Adam:
    def __init__(self, weights: Tensor, lr: float) -> None:
        self.weights, self.lr, self.steps = weights, lr, 0
        self.mean, self.variance = torch.zeros_like(weights), torch.zeros_like(weights)

    def step(self, gradient: Tensor) -> None:
        """Changes the weights in place, and overwrites the gradient."""
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETAS[0])
        self.variance.lerp_(gradient.square_(), 1 - BETAS[1])
        correction = (1 - BETAS[1] ** self.steps) ** 0.5
        spread = torch.sqrt(self.variance, out=gradient).add_(EPSILON * correction)
        self.weights.addcdiv_(self.mean, spread, value=-self.lr * correction / (1 - BETAS[0] ** self.steps))


@torch.no_grad()
def tuned_prototypes(
    weights: Tensor, images: Tensor, slope_of: Callable[[Tensor], Tensor], steps: int, lr: float, scale: float
) -> Tensor:
    """The directions that Adam reaches from `weights`, where logits are `scale` times the cosines to them.

    images have unit length. slope_of: from logits [episodes, ways, images] to the objective's gradient for them.
    """
    columns, optimiser = images.mT.contiguous(), Adam(weights, lr)
    for _ in range(steps):
        gain = scale / length(weights)
        logits = (weights @ columns).mul_(gain)
        slope = slope_of(logits)
        # Through the weights' normalisation, which takes away the part along each weight.
        along = (slope * logits).sum(dim=2, keepdim=True) * (gain / scale).square()
        optimiser.step(((slope * gain) @ images).addcmul_(weights, along, value=-1))
    return unit(weights)
