"""Adam for heads that work out their own gradients. It is the same for any batch of episodes."""

import torch
from torch import Tensor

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
