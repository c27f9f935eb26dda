"""PT-MAP: features are made more Gaussian, and optimal transport shares out the queries evenly."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, class_means, closeness, pooled, positive, unit

OFFSET = 1e-6


class PTMAP(Head):
    """At each step, the means move by `rate` towards those of the support set and of the queries sent to them.

    Every class gets as many queries, so it is wrong for queries that are not balanced.
    """

    paper = "Hu et al. 2021", "https://arxiv.org/abs/2006.03806"
    transductive = True
    trainable = False

    def __init__(
        self, steps: int = 20, rate: float = 0.2, scale: float = 10.0, power: float = 0.5, iterations: int = 10
    ) -> None:
        super().__init__()
        positive(steps=steps, rate=rate, scale=scale, power=power, iterations=iterations)
        self.steps, self.rate, self.scale, self.power, self.iterations = steps, rate, scale, power, iterations

    def transformed(self, features: Tensor) -> Tensor:
        """The paper's features are never negative. Ours may be, and keep their sign."""
        powered = unit((features.abs() + OFFSET).pow(self.power).copysign(features))
        return unit(powered - powered.mean(dim=1, keepdim=True))

    def classify(self, state: State, query: Tensor) -> Tensor:
        support, query = self.transformed(pooled(state["support"])), self.transformed(pooled(query))
        members, columns = state["members"].mT.to(query.dtype), query.mT.contiguous()
        sums, shots, means = members @ support, members.sum(dim=2, keepdim=True), class_means(support, state["members"])
        bias = torch.zeros_like(shots)
        for _ in range(self.steps):
            logits, bias = self._balanced(self.scale * closeness(means, columns), bias)
            shares = logits.softmax(dim=1)
            means.lerp_(torch.baddbmm(sums, shares, query).div_(shots + shares.sum(dim=2, keepdim=True)), self.rate)
        return self._balanced(self.scale * closeness(means, columns), bias)[0].mT

    def _balanced(self, logits: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Sinkhorn's iterations, as a bias for each class. They go on from the last step's, so a few are enough."""
        kernel, factors = (logits + bias).softmax(dim=1).clamp_min_(1e-20), torch.ones_like(bias)
        each = logits.shape[2] / logits.shape[1]
        for _ in range(self.iterations):
            factors = each / (kernel / (kernel * factors).sum(dim=1, keepdim=True)).sum(dim=2, keepdim=True)
        bias = bias + factors.log()
        return logits + bias, bias
