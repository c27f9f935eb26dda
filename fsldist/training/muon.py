"""Muon (Jordan et al. 2024), on all matrices of one shape at once. Torch's own takes them one by one."""

import torch
from torch import Tensor

QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAMW_RMS = 0.2
"""Updates are scaled to the root mean square of AdamW's (Liu et al. 2025), so that one learning rate serves both."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """[matrices, rows, columns], with singular values brought near 1 by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:  # The Gram matrix of the shorter side is the smaller.
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    def __init__(
        self, weights: list[Tensor], gradients: list[Tensor], momentum: float, decay: float, bf16: bool = True
    ) -> None:
        """The weights are matrices of one shape. bf16 will do, but hardware that lacks it is over ten times slower."""
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        self.weights, self.gradients, self.momentum, self.decay = weights, gradients, momentum, decay
        self.momenta = weights[0].new_zeros(len(weights), *weights[0].shape)
        self.state = {"momentum_buffer": list(self.momenta)}

    def step(self, lr: Tensor) -> None:
        gradients = torch.stack(self.gradients)
        self.momenta.lerp_(gradients, 1 - self.momentum)
        nesterov = gradients.lerp_(self.momenta, self.momentum)
        updates = nesterov.copy_(orthogonalised(nesterov.to(self.dtype)))
        updates *= lr * (ADAMW_RMS * max(updates.shape[1:]) ** 0.5)
        torch._foreach_mul_(self.weights, 1 - lr * self.decay)
        torch._foreach_sub_(self.weights, list(updates))
